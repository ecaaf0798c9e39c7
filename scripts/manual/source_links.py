"""A MkDocs hook that makes links from the manual to the rest of the repository work in the site.

On a code host, such links lead to the files themselves. The site gets a copy of each, under `source/`.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
IMAGES = (".png", ".jpg", ".svg")
FENCE = "`" * 6  # longer than any fence inside a file that is shown
# The first two alternatives match code, in which a link is only text.
LINK = re.compile(r"(?ms)^ *(`{3,}).*?^ *\1$|`[^`\n]*`|(?<=\]\()(?P<path>(?!\w+:)[^)#\s]+)")
TABLE_ROW = re.compile(r"(?m)^\|.*\|$")

_origins: dict[str, Path] = {}  # the file in the repository behind each page of the site


def on_files(files: Files, config: MkDocsConfig) -> Files:
    _origins.clear()
    _origins.update({file.src_uri: DOCS / file.src_uri for file in files.documentation_pages()})
    unread = list(_origins.values())
    for name in config.extra["source_pages"]:
        unread += _add(ROOT / name, files, config)
    while unread:
        page = unread.pop()
        for match in LINK.finditer(page.read_text(encoding="utf-8")):
            if target := _target(match, page):
                unread += _add(target, files, config)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def relink(match: re.Match[str]) -> str:
        target = _target(match, _origins[page.file.src_uri])
        if not target:
            return match[0]
        return posixpath.relpath(_uri(target), posixpath.dirname(page.file.src_uri) or ".")

    return LINK.sub(relink, TABLE_ROW.sub(_unescape_pipes, markdown))


def _unescape_pipes(row: re.Match[str]) -> str:
    """GitHub needs a backslash before a pipe in a table's code, where MkDocs would print the backslash."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])


def _target(match: re.Match[str], page: Path) -> Path | None:
    """Return the file or folder that a link names. MkDocs itself reports a link that names none."""
    if not match["path"]:
        return None
    target = (page.parent / match["path"]).resolve()
    return target if target.exists() and target.is_relative_to(ROOT) else None


def _uri(target: Path) -> str:
    if target.is_relative_to(DOCS) and target.is_file():
        return target.relative_to(DOCS).as_posix()
    uri = f"source/{target.relative_to(ROOT).as_posix()}"
    return uri if target.suffix in (".md", *IMAGES) else f"{uri}.md"


def _add(target: Path, files: Files, config: MkDocsConfig) -> list[Path]:
    """Add a file or folder to the site. Return it if it is a new page whose own links must be followed."""
    uri = _uri(target)
    if files.get_file_from_path(uri):
        return []
    file = File.generated(config, uri, content=_content(target), inclusion=InclusionLevel.NOT_IN_NAV)
    files.append(file)
    _origins[uri] = target
    return [target] if target.suffix == ".md" else []


def _content(target: Path) -> str | bytes:
    if target.suffix in (".md", *IMAGES):
        return target.read_bytes()
    if target.is_dir():
        body = "\n".join(
            f"- `{path.name}`" for path in sorted(target.iterdir()) if path.name != "__pycache__"
        )
    else:
        body = f"{FENCE}{target.suffix[1:]}\n{target.read_text(encoding='utf-8').rstrip()}\n{FENCE}"
    return f"---\nsearch: {{exclude: true}}\n---\n# `{target.relative_to(ROOT).as_posix()}`\n\n{body}\n"
