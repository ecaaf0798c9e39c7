"""The third stage's rewards on held-out cases, before and after it, with paired bootstrap intervals."""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.stats import bootstrap

import ucr
from train.grpo.rewards import Rewards, summarise
from train.grpo.rollouts import rollout_engine, sample_readings
from train.samples import Samples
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--before", default="outputs/hpd/settle/model", help="the second stage's model")
    parser.add_argument("--after", default="outputs/hpd/rl/model", help="the third stage's")
    parser.add_argument("--data", type=Path, default="outputs/hpd/unseen", help="a data set")
    parser.add_argument("--split", default="train", help="which neither model was trained on")
    parser.add_argument("--tags", nargs="*", default=[], help="keep the cases that have one of these")
    parser.add_argument("--cases", type=int, default=200, help="at most")
    parser.add_argument("--temperature", type=float, default=1.0, help="0 is greedy")
    parser.add_argument("--readings", type=int, default=4, help="of each case, if they are sampled")
    args = parser.parse_args()
    before, after = (rewards_by_case(source, args) for source in (args.before, args.after))
    print(f"{'':>20}{'cases':>8}{'before':>10}{'after':>10}{'change':>10}   95% interval")
    for name in dict.fromkeys(name for case in before for name in case):
        a, b = (np.array([case[name] for case in side if name in case]) for side in (before, after))
        line = f"{name:>20}{len(a):8}{a.mean():10.4f}{b.mean():10.4f}{(b - a).mean():+10.4f}"
        if len(a) > 1:
            low, high = bootstrap([b - a], np.mean, method="percentile", rng=0).confidence_interval
            line += f"   {low:+.4f} to {high:+.4f}"
        print(line)


if __name__ == "__main__":
    main()
