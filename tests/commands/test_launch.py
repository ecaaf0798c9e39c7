"""Launching a Hydra command."""

import argparse
import sys

import train.config  # noqa: F401 (it registers the defaults)
from ucr.runtime.command import launch


def check_help_as_python_3_14_does(monkeypatch):
    """Its `add_argument` ends by calling `_check_help`, which fails if a help text is not a string."""
    add_argument = argparse.ArgumentParser.add_argument

    def add_and_check(parser, *names, **options):
        parser._check_help(action := add_argument(parser, *names, **options))
        return action

    def check(_, action):
        if not isinstance(action.help or "", str):
            raise ValueError("badly formed help string")

    monkeypatch.setattr(argparse.ArgumentParser, "add_argument", add_and_check)
    monkeypatch.setattr(argparse.ArgumentParser, "_check_help", check, raising=False)


def test_a_command_starts_where_argparse_checks_help_texts(tmp_path, monkeypatch):
    if sys.version_info < (3, 14):
        check_help_as_python_3_14_does(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")  # so that it is unset again afterwards
    monkeypatch.setattr("ucr.runtime.command.show_logs", lambda: None)  # it would outlast the test
    assert launch("train", ["trainer.max_steps=7"], lambda config: config.trainer.max_steps) == 7
