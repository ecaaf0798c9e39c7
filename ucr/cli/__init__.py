"""The `ucr` command. Slow imports such as torch are delayed until the arguments have been checked."""

import runpy
import sys
from functools import partial

import typer

from ucr.cli.checkpoints import export, verify
from ucr.cli.inspecting import inspect
from ucr.cli.parsing import convert, parse
from ucr.cli.serving import serve
from ucr.console import show_error, show_logs
from ucr.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def ucr() -> None:
    """Run, train and evaluate OCR models for long documents. Add --help to a command to see its options."""


for command in (parse, convert, inspect, serve, export, verify):
    app.command()(command)

_hydra_command = partial(
    app.command,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)


@_hydra_command()
def data(context: typer.Context) -> None:
    """Make a data set for training. This is the same as `python -m data_synth`."""
    _run_package("data_synth", context.args)


@_hydra_command()
def train(context: typer.Context) -> None:
    """Train or fine-tune a model. This is the same as `python -m train`."""
    _run_package("train", context.args)


@_hydra_command("eval")
def evaluate(context: typer.Context) -> None:
    """Evaluate a model on a benchmark. This is the same as `python -m eval`."""
    _run_package("eval", context.args)


@_hydra_command()
def sweep(context: typer.Context) -> None:
    """Train, evaluate and compare several versions of an experiment."""
    arguments = list(context.args) or ["--help"]
    if not any(argument.startswith("+sweep=") for argument in arguments):
        if "=" in arguments[0] or arguments[0].startswith("-"):
            arguments.insert(0, "grid")
        arguments[0] = f"+sweep={arguments[0]}"
    _run_package("train", arguments)


def _run_package(name: str, arguments: list[str]) -> None:
    sys.argv[1:] = arguments
    runpy.run_module(name, run_name="__main__")


def main() -> None:
    show_logs()
    try:
        app()
    except (InputError, OSError) as error:
        show_error(error)
        raise SystemExit(2) from None
