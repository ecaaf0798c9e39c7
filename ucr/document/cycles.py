"""Text that repeats itself. Decoding, curation and scoring each say how much of it makes a loop."""


def period_at(text: str, start: int, probe: int, longest: int) -> int:
    """Return the distance, up to `longest`, at which the `probe` characters from `start` recur, or 0."""
    found = text.find(text[start : start + probe], start + 1, start + longest + probe)
    return max(found - start, 0)


def is_cycle(text: str, start: int, length: int, period: int) -> bool:
    """Whether the `length` characters from `start` are all there, and repeat with this period."""
    end = start + length
    return period > 0 and end <= len(text) and text.startswith(text[start : end - period], start + period)
