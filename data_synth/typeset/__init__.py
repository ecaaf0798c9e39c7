"""Flowing blocks through pagination, so that every box and every cut is known exactly.

A block becomes strips (`lines`, `tables`, `figures`), `flow` deals the strips out to columns and pages, and
`volume` adds what a real document has besides. A style is only a `Design` and a source of `content`.
"""

from data_synth.typeset.volume import Printing, Volume, seeded_volume, volume_of

__all__ = ["Printing", "Volume", "seeded_volume", "volume_of"]
