"""Generate the manual's pages of config keys and of commands. `make reference` runs this.

The pages are committed so that they can be read on a code host, and a test fails when they are out of date.
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer
import yaml
from typer.cli import get_docs_for_click

from data_synth.assemble import DatasetJob
from data_synth.jobs.settings import Execution
from data_synth.render.design import Printing
from data_synth.tasks import TASKS, load_task
from eval.benches import BENCHES
from eval.config import EvalConfig
from manual.keys import Key, as_typed, keys_of
from train.config import TrainConfig
from train.sweeps.grid import Range
from train.sweeps.plan import SweepConfig, Variant
from ucr.attention.config import AttentionConfig
from ucr.cli import app
from ucr.settings import CONFIGS

ROOT = Path(__file__).resolve().parents[2]
NOTICE = "<!-- `make reference` generates this page from {}. Edit those, and not this file. -->"

CONFIG_INTRODUCTION = """\
This page lists every key of the commands that [train](#training), [evaluate](#evaluation),
[make data](#making-data) and [run sweeps](#sweeps). These commands are configured with
[Hydra](https://hydra.cc), so you set a key by adding `key=value` to the command line. Put a list in quotes,
so that the shell leaves its brackets alone.

```sh
python -m train +exp=lora data=DIR optimizer.lr=2e-4 'freeze=[encoder,head]'
```

An experiment (`+exp=`) or a recipe (`+recipe=`) replaces some of the defaults below. Add `--help` to any
command line to see the values that it would use. `OUT` stands for the folder that the key `out` names.
The [glossary](../concepts.md#glossary) explains terms such as SR-SWA, dialect and nano."""

CLI_INTRODUCTION = """\
This page shows the help of each `ucr` command. The commands `data`, `train`, `eval` and `sweep` take
[config keys](config.md), written as `key=value`, in place of options."""

# Several data tasks inherit the keys of these classes, which are therefore listed only once.
SHARED_BY_TASKS = {DatasetJob: "Samples and splits", Execution: "Running tasks", Printing: "Page design"}
HYDRA_COMMANDS = {"data": "data_synth", "train": "train", "eval": "eval", "sweep": "sweeping"}


@dataclass(frozen=True)
class Section:
    heading: str
    introduction: str
    keys: list[Key]

    def markdown(self) -> str:
        parts = [f"{self.heading}\n\n{self.introduction}\n"]
        for key in self.keys:
            if key.type:
                parts.append(key.markdown())
            else:
                parts.append(f"\n### `{key.name}.*`\n\n{key.explanation}\n")
        return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).strip()


def sections() -> list[Section]:
    training = _with_file("train", keys_of(TrainConfig, attention=AttentionConfig))
    evaluation = [key for key in _with_file("eval", keys_of(EvalConfig)) if not key.name.startswith("wandb")]
    return [
        Section("## Training", f"These are the keys of `python -m train`. {_source(TrainConfig)}", training),
        Section(
            "## Evaluation",
            "These are the keys of `python -m eval`, which also takes [the `wandb` keys](#wandb) above. "
            + _source(EvalConfig),
            evaluation,
        ),
        *_benches(),
        *_data_tasks(),
        Section(
            "## Sweeps",
            "These are the keys of `ucr sweep`, which also takes all keys of training and evaluation. "
            + _source(SweepConfig),
            _with_file("sweeping", keys_of(SweepConfig)),
        ),
        Section(
            "### Variants",
            "Each entry of `sweep.variants` has these keys.",
            list(keys_of(Variant, "sweep.variants.NAME.")),
        ),
        Section(
            "### Ranges",
            "In a random or Bayesian search, an entry of `sweep.grid` may be a range with these keys.",
            list(keys_of(Range, "sweep.grid.KEY.")),
        ),
    ]


def _benches() -> Iterator[Section]:
    for schema in dict.fromkeys(BENCHES.values()):
        names = " and ".join(f"`bench={name}`" for name, other in BENCHES.items() if other is schema)
        keys = [key for key in keys_of(schema, "bench.") if key.name != "bench.name"]
        yield Section(f"### {names}", _source(schema), keys)


def _data_tasks() -> Iterator[Section]:
    yield Section(
        "## Making data",
        "`python -m data_synth +recipe=NAME` runs one of the tasks below. A recipe is a short file that "
        "chooses the task and may change some of its defaults. Every task also takes `plugins`, as training "
        "does. The first sections list the keys that several tasks share.",
        [],
    )
    for schema, title in SHARED_BY_TASKS.items():
        yield _data_section(f"### {title}", schema, _source(schema))
    recipes = sorted((CONFIGS / "recipe").glob("*.yaml"))
    for task in TASKS:
        schema = load_task(task).Settings
        links = [_link(path, f"+recipe={path.stem}") for path in recipes if _task_of(path) == task]
        introduction = f"This task is run by {', '.join(links)}. {_source(schema)}"
        yield _data_section(f"### Task `{task}`", schema, introduction)


def _data_section(heading: str, schema: type, introduction: str) -> Section:
    """List the keys that `schema` adds to the shared ones, or redefines."""
    parents = [parent for parent in SHARED_BY_TASKS if parent in schema.__mro__[1:]]
    inherited = {key for parent in parents for key in keys_of(parent)}
    if parents and schema not in SHARED_BY_TASKS:
        titles = [SHARED_BY_TASKS[parent] for parent in parents]
        links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles]
        introduction += f" It also takes the shared keys: {', '.join(links)}."
    return Section(heading, introduction, [key for key in keys_of(schema) if key not in inherited])


def _task_of(recipe: Path) -> str:
    chosen = re.search(r"override /task: (\w+)", recipe.read_text())
    return chosen[1] if chosen else _file_values("data_synth")["task"]


def _file_values(name: str) -> dict[str, Any]:
    """Map dotted keys to the values and the config groups that a command's YAML file chooses."""
    content = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    values: dict[str, Any] = {}
    for mapping in [*(entry for entry in content.pop("defaults") if isinstance(entry, dict)), content]:
        for key, value in mapping.items():
            values |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    return values


def _with_file(name: str, keys: Iterable[Key]) -> list[Key]:
    """Take the defaults that the command's YAML file gives in place of the dataclass's."""
    values = _file_values(name)
    defaults = {
        key: re.sub(r"\$\{(?:hydra:runtime\.choices\.)?(.+?)\}", r"<\1>", as_typed(value))
        for key, value in values.items()
    }
    return [replace(key, default=defaults.get(key.name, key.default)) for key in keys]


def _link(path: Path, text: str) -> str:
    return f"[`{text}`](../../{path.relative_to(ROOT).as_posix()})"


def _source(schema: type) -> str:
    path = Path(inspect.getfile(schema)).resolve()
    return f"The definitions are in {_link(path, path.relative_to(ROOT).as_posix())}."


def config_page() -> str:
    notice = NOTICE.format("the config dataclasses and their comments")
    parts = ["# Config keys", notice, CONFIG_INTRODUCTION, *(section.markdown() for section in sections())]
    return "\n\n".join(parts) + "\n"


def cli_page() -> str:
    parts = ["# Command line", NOTICE.format("the help texts in ucr/cli and configs"), CLI_INTRODUCTION]
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        if name in HYDRA_COMMANDS:
            header = _file_values(HYDRA_COMMANDS[name])["hydra.help"]["header"]
            parts.append(f"## `ucr {name}`\n\n{command.help}\n\n```text\n{header}```")
        else:
            context = typer.Context(command, show_default=True)
            parts.append(get_docs_for_click(obj=command, ctx=context, indent=1, call_prefix="ucr").strip())
    return "\n\n".join(parts) + "\n"


PAGES = {ROOT / "docs/reference/config.md": config_page, ROOT / "docs/reference/cli.md": cli_page}

if __name__ == "__main__":
    for path, generate in PAGES.items():
        path.write_text(generate(), encoding="utf-8")
