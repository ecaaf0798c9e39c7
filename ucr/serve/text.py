"""Incremental detokenisation for streamed replies."""

from collections.abc import Sequence

from tokenizers import Tokenizer


class TextStream:
    """Turns tokens into text, holding back half a character or the possible start of a stop string."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._given: list[str] = []
        self._held, self._decoded = "", 0
        self.has_stopped = False

    @property
    def text(self) -> str:
        return "".join(self._given)

    def advance(self, tokens: Sequence[int], *, is_last: bool) -> str:
        """Return the new text, given all the `tokens` so far."""
        piece = self._tokenizer.decode(tokens[self._decoded :], skip_special_tokens=False)
        if self.has_stopped or (piece.endswith("\ufffd") and not is_last):
            return ""
        text, self._decoded = self._held + piece, len(tokens)
        if found := [
            (text.index(stop) + len(stop), text.index(stop)) for stop in self._stops if stop in text
        ]:
            self.has_stopped, end = True, min(found)[1]
        else:
            end = len(text) if is_last else max(len(text) + 1 - max(map(len, self._stops), default=1), 0)
        self._given.append(text[:end])
        self._held = text[end:]
        return text[:end]
