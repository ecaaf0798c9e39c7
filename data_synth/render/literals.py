"""The only two forms in which a source's characters reach typst."""

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def literal(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def symbol(character: str) -> str:
    """Write one character of a formula, such that it has no meaning in typst's syntax."""
    return character if character.isascii() and character.isalnum() else f"\\u{{{ord(character):x}}}"
