"""The official Markdown of `unlimited-1` as stored results may hold it. It is recognised, and replaced."""

from collections.abc import Sequence
from itertools import count

from ucr.document.blocks import Page
from ucr.document.markdown.grouping import image_link
from ucr.document.markdown.official import replace_latex


def write_superseded_v1(pages: Sequence[Page], figures: str) -> str:
    bodies = []
    for index, page in enumerate(pages):
        prefix = f"page_{index}_" if len(pages) > 1 else ""
        links = (image_link(figures, f"images/{prefix}{number}.jpg") for number in count())
        lines = (f"{next(links)}\n{x.text}" if x.label == "image" else x.text for x in page.blocks)
        bodies.append(replace_latex("\n".join(lines)))
    return bodies[0] if len(bodies) == 1 else "\n".join(f"<PAGE>\n{body.strip()}" for body in bodies)
