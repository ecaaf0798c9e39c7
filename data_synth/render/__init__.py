"""Typesets Markdown, HTML and seeded content with typst, and reads exact labels back from the tagged PDF.

`html` reads a source into `items`, `markup` writes them for typst in a `design`, and `reading` finds them
again in the PDF. `checking` and `chapters` mend or name what went wrong, and `volume` makes the pages.
"""

from data_synth.render.design import Printing
from data_synth.render.seeded import render_seeded
from data_synth.render.sources import render_work
from data_synth.render.volume import Sheet, Volume

__all__ = ["Printing", "Sheet", "Volume", "render_seeded", "render_work"]
