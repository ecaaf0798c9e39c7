"""The delimiters of display maths, which differ from one dialect to the next."""

DOLLARS, BRACKETS = ("$$", "$$"), ("\\[", "\\]")


def unwrap(text: str, *delimiters: tuple[str, str]) -> str | None:
    """Return the LaTeX of `text` if it is a single formula within one of the pairs of delimiters."""
    for opening, closing in delimiters:
        inside = text[2:-2]
        if len(text) >= 4 and text == opening + inside + closing and closing not in inside:
            return inside.strip()
    return None


def bare(text: str) -> str:
    """Return the LaTeX of an equation block without its delimiters, whichever dialect it came from."""
    latex = unwrap(text, DOLLARS, BRACKETS)
    return text if latex is None else latex
