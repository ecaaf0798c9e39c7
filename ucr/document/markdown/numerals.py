"""The numbers, letters and Roman numerals by which a browser counts the items of a list."""

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def numeral(value: int, kind: str) -> str:
    """Write `value` as a list does whose HTML attribute `type` is `kind`."""
    if kind not in ("a", "A", "i", "I") or not 0 < value < 4000:
        return str(value)
    text = ""
    if kind in "aA":
        while value:
            value, letter = divmod(value - 1, 26)
            text = chr(ord("a") + letter) + text
    else:
        for letters, worth in _ROMAN.items():
            count, value = divmod(value, worth)
            text += letters * count
    return text.upper() if kind.isupper() else text
