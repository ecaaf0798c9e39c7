"""Aids with which a random nano model learns to read in minutes, in place of DeepSeek-OCR's pre-training.

`Glyphs` trains the encoder to give each visual token the codes of its characters and of those before them,
and starts the decoder's embeddings from the same codes. Finding the next character is then a match between
like vectors and not a table of symbols to learn. `Pointer` guides the decoder to make that match.

Both need the typesetter's knowledge of where each glyph is, so they serve only the base stage on nano pages.
`Links` serves the multi-page stage, and teaches the labels that join an item across a page break.
"""

from train.nano.glyphs import Glyphs
from train.nano.links import Links
from train.nano.pointer import Pointer

__all__ = ["Glyphs", "Links", "Pointer"]
