"""The manual points only at what exists."""

import re

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def without_code(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", without_code(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_configs_and_scripts_exist(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", re.sub(r"`[^`]*`", "", without_code(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    text = page.read_text()
    for group, name in re.findall(r"\+(exp|recipe|scale|sweep)=([a-z0-9]\w*)", text):
        assert (ROOT / f"configs/{group}/{name}.yaml").exists() or f"{group}/{name}.yaml" in text, name
    for path in re.findall(r"\b(?:benchmarks|ucr|train|eval|tests)/[\w/]+\.py", text):
        assert (ROOT / path).exists(), path
    for target in re.findall(r"(?m)(?:`|^)make ([a-z-]+)(?:`|$| +#)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target
