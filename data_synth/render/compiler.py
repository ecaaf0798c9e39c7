"""Runs typst on a folder of its own, which is all that it can read."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from data_synth.render.fonts import font_book
from data_synth.render.items import Unsettable


def run_typst(project: Mapping[str, bytes], fonts: tuple[Path, ...], output: Literal["pdf", "png"]) -> bytes:
    """Compile the files of a project, which starts at main.typ."""
    import typst  # training on nano's pages runs without it

    with TemporaryDirectory(prefix="ucr-typst-") as folder:
        for name, content in project.items():
            Path(folder, name).write_bytes(content)
        try:
            book = font_book(tuple(sorted(fonts)))
            result = typst.compile(f"{folder}/main.typ", root=folder, font_paths=book, format=output)
        except typst.TypstError as error:
            raise Unsettable(f"typst refuses it: {error.message}") from None
    return result[0] if isinstance(result, list) else result
