"""What one file can hold. It imports no torch, so that the command refuses at once."""

from ucr.engine.options import CHUNK_PAGES

MOST_PAGES = CHUNK_PAGES  # so many are one prompt in `ucr parse` too
MOST_BYTES = 100_000_000  # the most bytes of stored attention weights
# The file counts a sequence's tokens in 16 bits.
MOST_PROMPT_TOKENS = 32_768
MOST_OUTPUT_TOKENS = 20_000
