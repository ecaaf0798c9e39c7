"""The manual's reference follows the code, and its site holds what the pages link to."""

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest
import typer

pytest.importorskip("mkdocs", reason="needs the extra `docs`")

from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

import ucr
from manual import reference, source_links
from manual.keys import Key, keys_of
from support import ROOT
from ucr.bounds import PartialShare, PositiveInt
from ucr.cli import app


def is_sentence(text):
    return bool(re.fullmatch(r"(?s)[A-Z].* .* .*\.", text or ""))


@pytest.mark.parametrize("path", reference.PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_up_to_date(path):
    assert path.read_text() == reference.PAGES[path](), "run `make reference`, and commit the result"


def test_every_config_key_has_an_explanation():
    keys = [key for section in reference.sections() for key in section.keys]
    assert {"trainer.max_steps", "attention.top_k", "bench.version", "slurm.qos"} <= {k.name for k in keys}
    assert not [key.name for key in keys if not is_sentence(key.explanation)], "write a comment above each"


def test_every_command_and_option_has_help():
    for name, command in typer.main.get_command(app).commands.items():
        assert is_sentence(command.help), name
        assert not [option.name for option in command.params if not is_sentence(option.help)], name


def test_the_python_page_links_each_public_name_to_its_definition():
    page = ROOT / "docs/reference/python.md"
    links = dict(re.findall(r"\[`ucr\.(\w+)`\]\((.+?)\)", page.read_text()))
    assert links.keys() == {*ucr.__all__}
    for name, path in links.items():
        module = ast.parse((page.parent / path).read_text())
        (definition,) = [node for node in module.body if getattr(node, "name", None) == name]
        assert ast.get_docstring(definition), f"the site leaves {name} out until it has a docstring"


@dataclass(kw_only=True)
class Inner:
    # Above it,
    # on two lines.
    size: PositiveInt | None = None
    shares: tuple[PartialShare, ...] = (0.5, 0.25)  # Beside it.


@dataclass(kw_only=True)
class Larger(Inner):
    size: PositiveInt | None = 8  # type: ignore[assignment]


@dataclass(kw_only=True)
class Outer:
    # A group.
    inner: Larger = field(default_factory=Larger)
    out: Path
    mode: Literal["a", "b"] | None = "a"


def test_keys_have_their_types_defaults_and_comments():
    assert list(keys_of(Outer)) == [
        Key("out", "", "path", None),
        Key("mode", "", "`a`, `b` or null", "a"),
        Key("inner", "A group."),
        Key("inner.size", "Above it, on two lines.", "integer > 0 or null", "8"),
        Key("inner.shares", "Beside it.", "list of numbers ≥ 0 and < 1", "[0.5,0.25]"),
    ]


def build_site(root, index):
    """Build a small repository's manual with the real hook, and the real settings of validation."""
    files = {
        "docs/index.md": index,
        "NOTES.md": "# Notes\n\n[The manual](docs/index.md) and [the folder](code).",
        "code/rule.py": "x = '<script>'  # [text](nowhere.md)",
        "hook.py": Path(source_links.__file__).read_text().replace("parents[2]", "parent"),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    own = {"docs_dir": str(root / "docs"), "site_dir": str(root / "site"), "hooks": [str(root / "hook.py")]}
    own |= {"theme": "mkdocs", "plugins": [], "nav": ["index.md"], "extra": {"source_pages": []}}
    build(load_config(str(ROOT / "mkdocs.yml"), strict=True, **own))
    return root / "site"


@pytest.mark.slow
def test_the_site_holds_the_source_files_that_the_manual_links_to(tmp_path):
    index = "[Rule](../code/rule.py), [`notes`](../NOTES.md#notes) and `[code](../NOTES.md)`"
    site = build_site(tmp_path, index)
    home, notes = (site / "index.html").read_text(), (site / "source/NOTES.html").read_text()
    assert 'href="source/code/rule.py.html"' in home and 'href="source/NOTES.html#notes"' in home
    assert "[code](../NOTES.md)" in home
    assert '<a href="../index.html">The manual' in notes and 'href="code.html"' in notes
    assert "&lt;script&gt;" in (site / "source/code/rule.py.html").read_text()


@pytest.mark.slow
def test_a_pipe_in_a_table_shows_as_on_a_code_host(tmp_path):
    site = build_site(tmp_path, "| Token |\n|---|\n| `<\\|det\\|>` |")
    assert "<td><code>&lt;|det|&gt;</code></td>" in (site / "index.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("link", ["../code/gone.py", "../NOTES.md#gone", "#gone"])
def test_a_broken_link_fails_the_build(tmp_path, link):
    with pytest.raises(Abort):
        build_site(tmp_path, f"[Broken]({link})")
