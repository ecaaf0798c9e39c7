"""The real works of the suite, as `works.yaml` lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import yaml

from data_synth.debian import Package
from ucr.errors import InputError
from ucr.settings import build

LIST = Path(__file__).with_suffix(".yaml")


@dataclass(frozen=True, kw_only=True)
class Work:
    title: str
    language: Literal["english", "chinese"]
    credit: str
    licence: str
    package: Package
    folder: str  # in the package. It holds the chapters and their pictures.
    files: tuple[str, ...]
    paper: Literal["a4", "b5"] = "a4"
    columns: Literal[1, 2] = 1
    scanned: bool = False
    design: int = 0  # which of the seeded designs it gets, chosen so that it has 100 to 300 pages

    @property
    def source(self) -> dict[str, str]:
        """The work's origin, as the ground truth records it."""
        package = {"package": f"{self.package.name} {self.package.version}", "sha256": self.package.sha256}
        return {"title": self.title, "credit": self.credit, "licence": self.licence} | package


@cache
def read_works() -> dict[str, Work]:
    return build(dict[str, Work], yaml.safe_load(LIST.read_text(encoding="utf-8")), LIST)


def choose_works(names: Sequence[str] | None) -> dict[str, Work]:
    works = read_works()
    if unknown := [name for name in names or () if name not in works]:
        raise InputError(f"works: there is no {unknown[0]}; choose from {', '.join(works)}")
    return {name: works[name] for name in names or works}
