"""The pages of the toy model nano, on its grid of 32 by 16 ASCII glyphs. Real pages come from `render`.

A block becomes strips (`lines`, `tables`), `flow` deals the strips out to pages, and `volume` adds the odd
pages. The committed nano model was trained on these pages, so a seed must keep giving the same ones.
"""

from data_synth.typeset.volume import Printing, Volume, seeded_volume

__all__ = ["Printing", "Volume", "seeded_volume"]
