from dataclasses import dataclass
from pathlib import Path

from data_synth.command import run
from data_synth.synthesis import Recipe, synthesise


@dataclass(frozen=True, kw_only=True)
class Job(Recipe):
    out: Path


def main(job: Job) -> None:
    fields = vars(job).copy()
    out = fields.pop("out")
    synthesise(Recipe(**fields), out)


if __name__ == "__main__":
    run("data_synth", Job, main)
