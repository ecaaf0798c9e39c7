"""Guesses at a branch's next tokens. The decoder verifies each, so a wrong one costs only time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.model.base import Model
from ucr.model.decoder import Decoder

MATCHES = (32, 16, 8, 5, 3)  # characters at the end of the output that are looked for, the longest first
SURE = 16  # a match of this length gets a long draft
# Tokens of a short and a long draft, by whether it is from the page's text. The output repeats less far.
DRAFT_TOKENS = {True: (15, 31), False: (5, 15)}
CHARACTERS_A_TOKEN = 6  # more than most have
RECALL = 512  # tokens of a branch's own output that are searched
WORTHWHILE = 0.5  # at this rate of hits a draft gains a token, which pays for the wider step on a CPU
LEARNING_RATE = 0.15

Kind = tuple[bool, int]  # of a match: whether it is in the page's text, and its length


@torch.inference_mode()
def chains(decoder: Decoder, hidden: Tensor, tokens: Sequence[int]) -> list[list[int]]:
    """P-MTP's drafts for S branches, from the states [S, C] that chose `tokens`.

    A chain goes on while the product of its probabilities is above the gate, to twice the trained depth.
    """
    assert decoder.mtp and decoder.config.mtp
    last, confidence = torch.tensor(tokens, device=hidden.device), hidden.new_ones(len(tokens)).float()
    drafts: list[list[int]] = [[] for _ in tokens]
    for _ in range(2 * decoder.config.mtp.depth):
        hidden = decoder.mtp(hidden, decoder.embed_text(last))
        probability, last = decoder.logits(hidden).softmax(-1).max(-1)
        confidence *= probability
        guesses = last.masked_fill(confidence <= decoder.config.mtp.gate, -1).tolist()
        if max(guesses) < 0:
            break
        for draft, token in zip(drafts, guesses, strict=True):
            draft += [token] * (token >= 0)
    return drafts


@dataclass(frozen=True)
class Guess:
    tokens: list[int]  # empty while this kind of match misses too often
    first: int  # the token by which it is judged, fed or not
    kind: Kind
    place: int  # of the match in the page's text, where the next search starts


class Lookup:
    """Drafts that need no training: what follows the end of the output in the page's text, or in the output.

    Matching is on characters, since the two are tokenised differently. Each kind of match is used only
    while it hits. One that is held back is still judged, at no cost, so it can return.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._hit_rates = {
            (in_page, length): 0.7 if in_page else 0.6 if length == MATCHES[0] else 0.2
            for length in MATCHES
            for in_page in (True, False)
        }

    def guess(self, tokens: Sequence[int], page_text: str, place: int) -> Guess | None:
        output = self._model.detokenize(tokens[-RECALL:])
        matches = [*_longest_match(output, page_text, place), *_longest_match(output, None, 0)]
        if not matches:
            return None
        kind, at = max(matches, key=lambda match: (self._hit_rates[match[0]] >= WORTHWHILE, match[0][::-1]))
        (in_page, length), is_used = kind, self._hit_rates[kind] >= WORTHWHILE
        count = DRAFT_TOKENS[in_page][length >= SURE] if is_used else 4
        source = page_text if in_page else output
        draft = self._model.tokenize(source[at + length : at + length + count * CHARACTERS_A_TOKEN])[:count]
        return Guess(draft if is_used else [], draft[0], kind, at if in_page else place) if draft else None

    def judge(self, guess: Guess, token: int) -> None:
        rate = self._hit_rates[guess.kind]
        self._hit_rates[guess.kind] = rate + LEARNING_RATE * ((token == guess.first) - rate)


def _longest_match(output: str, page_text: str | None, place: int) -> list[tuple[Kind, int]]:
    """Of the output's end: in the page's text, if possible from `place` on, or else earlier in the output."""
    for length in (length for length in MATCHES if length <= len(output)):
        end = output[-length:]
        if page_text is None:
            at = output.rfind(end, 0, -1)
        elif (at := page_text.find(end, place)) < 0:
            at = page_text.find(end)
        if at >= 0:
            return [((page_text is not None, length), at)]
    return []
