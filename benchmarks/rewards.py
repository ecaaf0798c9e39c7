"""Measure the rewards on held-out cases, before and after reinforcement learning.

Give one model for each seed of that training. The intervals cover seeds and cases, as a sweep's do.
"""

import argparse
from pathlib import Path

import torch

import ucr
from train.grpo.rewards import Rewards, summarise
from train.grpo.rollouts import rollout_engine, sample_readings
from train.samples import Samples
from train.sweeps.report.intervals import estimate, paired
from train.sweeps.report.results import Scores
from ucr.console import progress_bar


@torch.no_grad()
def rewards_by_case(source: str, args: argparse.Namespace) -> list[dict[str, float]]:
    model, rewards, found = ucr.load_model(source), Rewards(), []
    samples, count = (
        Samples.open(model, args.data, args.split, args.tags),
        args.readings if args.temperature else 1,
    )
    engine = rollout_engine(model)
    with progress_bar() as bar:
        for index in bar.track(
            range(min(len(samples), args.cases)), task_id=bar.add_task(source, note="cases")
        ):
            case = samples.read(index)
            features = model.encode([image.convert("RGB") for image in samples.images(case)], case.page_count)
            readings = sample_readings(engine, case, features, count, args.temperature, seed=index)
            found.append(summarise(rewards([reading.blocks for reading in readings], case.blocks)))
    return found


def as_scores(cases: list[dict[str, float]], names: list[str], seed: int) -> Scores:
    """Put rewards in the form of a sweep's results, in which a case without a reward has a weight of 0."""
    totals = {name: [(case.get(name, 0.0), float(name in case)) for case in cases] for name in names}
    return Scores(variant="", seed=seed, pages=None, bench="", device="", totals=totals)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--before", default="outputs/hpd/settle/model", help="the second stage's model")
    parser.add_argument("--after", nargs="+", default=["outputs/hpd/rl/model"], help="the third stage's")
    parser.add_argument("--data", type=Path, default="outputs/hpd/unseen", help="a data set")
    parser.add_argument("--split", default="train", help="which neither model was trained on")
    parser.add_argument("--tags", nargs="*", default=[], help="keep the cases that have one of these")
    parser.add_argument("--cases", type=int, default=200, help="at most")
    parser.add_argument("--temperature", type=float, default=1.0, help="0 is greedy")
    parser.add_argument("--readings", type=int, default=4, help="of each case, if they are sampled")
    args = parser.parse_args()
    start = rewards_by_case(args.before, args)
    names = list(dict.fromkeys(name for case in start for name in case))
    before = [as_scores(start, names, seed) for seed in range(len(args.after))]
    after = [as_scores(rewards_by_case(model, args), names, seed) for seed, model in enumerate(args.after)]
    print(f"{'':>20}{'cases':>8}{'before':>10}{'after':>10}{'change':>10}   95% interval")
    for name in names:
        old, new, change = estimate(before, name), estimate(after, name), paired(before, after, name)
        if old and new and change:
            interval = " to ".join(f"{end:+.4f}" for end in change.estimate.interval or [])
            means = f"{old.value:10.4f}{new.value:10.4f}{change.estimate.value:+10.4f}"
            print(f"{name:>20}{change.documents:8}{means}   {interval}")


if __name__ == "__main__":
    main()
