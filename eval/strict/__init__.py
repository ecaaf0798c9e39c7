"""The strict rules: form costs nothing, and every wrong, missing or invented character costs.

Both sides are reduced to what a page would show (`content`), and written as one stream of characters each
(`stream`). The streams are aligned (`align`), after blocks in another order have been found (`moves`). Each
edit is then charged to a block of the reference (`edits`). docs/scoring.md defines the metrics.
"""

from eval.strict.content import Item, items_of, read_items
from eval.strict.score import STRICT, score_items, score_markdown

__all__ = ["STRICT", "Item", "items_of", "read_items", "score_items", "score_markdown"]
