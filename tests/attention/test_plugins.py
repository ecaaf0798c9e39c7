"""A rule in a file outside the repository."""

import json
import os
import shutil
from dataclasses import dataclass

import pytest
import torch

import ucr
import warm
from runs import SMALL
from support import ROOT, nano_file, random_nano
from ucr.attention.config import AttentionConfig
from ucr.attention.layout import PageTracker
from ucr.attention.ranges import key_ranges
from ucr.attention.rules import RULES, registry
from ucr.model.loading import save_model
from ucr.runtime.workers import in_order

SINK = ROOT / "examples/sink_rule.py"
OURS = dict(RULES)


def forget_plugins():
    RULES.clear()
    RULES.update(OURS)
    registry._sources.clear()
    registry._load_installed.cache_clear()
    os.environ.pop(registry.INHERITED, None)


@pytest.fixture(autouse=True)
def _no_plugin_is_left():
    yield
    forget_plugins()


@pytest.mark.slow
def test_the_example_keeps_its_sinks_and_passes():
    ucr.load_plugins([SINK])
    config = AttentionConfig.of({"rule": "sink", "window": 3, "sinks": 2})
    layout = PageTracker([0] * 5, 1, 2).extend([0] * 20)
    assert [key for span in key_ranges(config, layout)[19] for key in range(*span)] == [*range(7), 17, 18, 19]
    ucr.check_rule("sink", sinks=30)


class Returning(ucr.Rule):
    """Reads the prompt again long after it has left the cache."""

    name = "wrong"

    def reference_end(self, layout):
        return layout.prompt_end.where(layout.index > layout.prompt_end + 30, layout.start)


class FromTheRow(Returning):
    """Counts from the start of the row, and not of the sample."""

    def reference_end(self, layout):
        return torch.full_like(layout.index, 4)


class ByRowIndex(Returning):
    def reference_end(self, layout):
        return layout.start.clamp(min=4)


class Peeking(Returning):
    """Depends on the other tokens of the pass, which decoding does not have."""

    def reference_end(self, layout):
        return layout.prompt_end if len(layout) > 1 else layout.start


class Growing(Returning):
    def reference_end(self, layout):
        return (layout.start + layout.index) // 2 + 1000


class Twice(Returning):
    def reference_end(self, layout):
        return layout.prompt_end

    def page_reference(self, layout):
        return super().page_reference(layout) * 2


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Returning, "must not come back"),
        (Peeking, "cached decoding differs"),
        (FromTheRow, "ends before it starts"),
        (ByRowIndex, "a packed row differs"),
        (Growing, "most_rows promises"),
        (Twice, "per_page positions: .* overlaps another"),
    ],
)
def test_the_check_fails_a_wrong_rule(rule, message):
    with pytest.raises(AssertionError, match=message):
        ucr.check_rule(rule, positions="per_page" if rule is Twice else "absolute")
    assert RULES == OURS


def test_a_checkpoint_stores_the_settings_and_never_loads_the_plugin(tmp_path):
    ucr.load_plugins(SINK)
    save_model(random_nano("sink"), tmp_path)
    stored = (tmp_path / "config.json").read_text()
    assert json.loads(stored)["decoder"]["attention"]["settings"] == {"sinks": 4} and ".py" not in stored
    forget_plugins()
    shutil.copy(SINK, tmp_path)
    with pytest.raises(
        ucr.InputError, match=r"config\.json: attention.rule='sink' is unknown.*--plugin FILE"
    ):
        ucr.load_model(tmp_path)
    assert ucr.load_model(tmp_path, plugins=[SINK]).config.decoder.attention.visibility.sinks == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rule": "sink", "sinks": -1}, "sinks=-1: input should be greater"),
        ({"rule": "sink", "sink": 1}, "unknown key 'sink'"),
        ({"rule": "rswa", "sinks": 1}, "rule=rswa: unknown key 'sinks'"),
    ],
)
def test_a_rules_settings_are_checked(keys, message):
    ucr.load_plugins(SINK)
    with pytest.raises(ucr.InputError, match=message):
        AttentionConfig.of(keys)


def test_a_setting_may_not_hide_a_shared_key():
    @dataclass(frozen=True)
    class Hiding(Twice):
        top_k: int = 1

    with pytest.raises(ucr.InputError, match="the setting top_k"):
        ucr.check_rule(Hiding)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import ucr\n", "import ucr(\n", "SyntaxError"),
        ("import ucr\n", "import absent\n", r"line \d+: ModuleNotFoundError"),
        ("import ucr\n", "raise SystemExit(0)\n", "SystemExit"),
        ('name = "sink"', "", "defines no rule"),
        ('name = "sink"', 'name = "rswa"', "there is a rule 'rswa' already"),
        ("def reference_end", "def reference", "Sink lacks reference_end"),
        ("@dataclass(frozen=True)", "", "put @dataclass"),
    ],
)
def test_a_bad_plugin_is_named(tmp_path, old, new, message):
    (tmp_path / "rule.py").write_text(SINK.read_text().replace(old, new))
    with pytest.raises(ucr.InputError, match=rf"rule\.py.*{message}"):
        ucr.load_plugins(tmp_path / "rule.py")
    assert RULES == OURS


def test_results_are_told_apart_by_a_plugins_code_and_not_its_comments(tmp_path):
    def identity(source):
        (tmp_path / "rule.py").write_text(source)
        ucr.load_plugins(tmp_path / "rule.py")
        return AttentionConfig(rule="sink").identity()

    source = SINK.read_text()
    assert (
        identity(source) == identity(f"# A comment\n{source}") != identity(source.replace("+ self", "- self"))
    )


@pytest.mark.parametrize("target", ["my_rules", "my_rules:Sink"])
def test_an_installed_entry_point_needs_no_option(tmp_path, monkeypatch, target):
    shutil.copy(SINK, tmp_path / "my_rules.py")
    (info := tmp_path / "my_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[ucr.plugins]\nsink = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    forget_plugins()
    assert str(AttentionConfig(rule="sink")) == "sink, window 128, sinks 4, absolute positions"


@pytest.mark.slow
def test_worker_processes_have_the_commands_plugins():
    registry.load_for_command([SINK])
    config = AttentionConfig.of({"rule": "sink", "sinks": 9})
    assert list(in_order(str, [config], workers=1)) == [str(config)]


@pytest.mark.slow
def test_train_parse_and_export(tmp_path):
    shutil.copy(SINK, tmp_path / "my rule.py")
    keys = ["plugins=[my rule.py]", "attention.rule=sink", "attention.sinks=8", "trainer.max_steps=1"]
    warm.command("train", *SMALL, *keys, "out=run", cwd=tmp_path)
    nano_file(tmp_path / "page.tiff", 1)
    parse = ["parse", "page.tiff", "--model", "run/model", "--no-check", "--max-page-tokens", 4]
    assert "--plugin FILE.py" in warm.command("ucr", *parse, cwd=tmp_path, code=2).stderr
    done = warm.command("ucr", *parse, "--plugin", "my rule.py", cwd=tmp_path, code=1)  # the page is cut off
    assert "sinks 8" in done.stdout + done.stderr
    warm.command("ucr", "export", "run", "-o", "export", "--plugin", "my rule.py", cwd=tmp_path)
    assert json.loads((tmp_path / "export/config.json").read_text())["model_type"].startswith("ucr_")
    assert ucr.load_model(tmp_path / "export", plugins=[SINK]).config.decoder.attention.settings == {
        "sinks": 8
    }
