"""Drafts for speculative decoding. The decoder verifies each draft, so a wrong one costs only time."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor

from ucr.attention.plan import bucket
from ucr.engine.graphs import Graphs
from ucr.model.base import Model
from ucr.model.decoder import Decoder
from ucr_kernels.transfer import upload

MATCHES = (3, 5, 8, 16, 32)  # characters at the end of the output that are looked for
SURE = 16  # a match of this length gets a long draft
# The tokens in a short and a long draft, by whether the match is in the page's text. Repeats within the
# output tend to be shorter.
DRAFT_TOKENS = {True: (15, 31), False: (5, 15)}
CHARACTERS_A_TOKEN = 6  # more than most have
RECALL = 2048  # characters of a branch's own output that are searched
UNSETTLED = 256  # tokens that may keep ending inside a character, before they count as invalid UTF-8
WORTHWHILE = 0.5  # at this acceptance rate a draft gains a token, which pays for the wider step on a CPU
LEARNING_RATE = 0.15

Kind = tuple[bool, int]  # a kind of match: whether it is in the page's text, and its length


@torch.inference_mode()
def chains(decoder: Decoder, states: list[Tensor], tokens: list[int], graphs: Graphs) -> list[list[int]]:
    """Return P-MTP's drafts for S branches, from the hidden states [C] that chose `tokens`.

    A draft grows while the product of its probabilities is above the gate, up to twice the trained depth. The
    host checks after each token, since a wait costs less than running the output head needlessly.
    """
    block, config = decoder.mtp, decoder.config.mtp
    assert block and config

    def link(hidden: Tensor, last: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        hidden = block(hidden, decoder.embed_text(last))
        probability, last = decoder.logits(hidden).softmax(-1).max(-1)
        confidence = confidence * probability
        return hidden, last, confidence, last.masked_fill(confidence <= config.gate, -1)

    padding = bucket(len(tokens)) - len(tokens) if graphs.is_on else 0
    hidden = torch.stack(states + states[:1] * padding)  # [S, C]
    last = upload(torch.tensor(tokens + tokens[:1] * padding), hidden.device)
    confidence = torch.ones(len(last), device=hidden.device)
    drafts: list[list[int]] = [[] for _ in tokens]
    for _ in range(2 * config.depth):
        hidden, last, confidence, kept = graphs.call("draft", link, hidden, last, confidence)
        if max(guesses := kept.tolist()) < 0:
            break
        for draft, token in zip(drafts, guesses, strict=False):
            draft += [token] * (token >= 0)
    return drafts


class Guess(NamedTuple):
    tokens: list[int]  # empty while this kind of match misses too often
    text: str  # what would come next. The guess is judged by its first token, fed or not.
    kind: Kind
    place: int  # the match's position in the page's text, where the next search starts


class Lookup:
    """Drafts without training, by finding the end of the output in the page's text or earlier in the output.

    The draft is what follows the match. Matching is on characters, since the two texts are tokenised
    differently. Each kind of match is paused while its first token's acceptance rate is low. A paused kind is
    still scored, at no cost to the model, so it can resume.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs: dict[int, tuple[int, str]] = {}  # by branch: the tokens decoded, and their text's end
        self._hit_rates = {
            (in_page, length): 0.7 if in_page else 0.6 if length == MATCHES[-1] else 0.2
            for length in MATCHES
            for in_page in (True, False)
        }

    def guess(self, branch: int, tokens: Sequence[int], page_text: str, place: int) -> Guess | None:
        """Return a draft for the branch of this number, whose `tokens` may only grow between calls."""
        output = self._output(branch, tokens)
        matches = _longest_match(output, None, 0)
        if page_text:
            matches += _longest_match(output, page_text, place)
        if not matches:
            return None
        kind, at = matches[0] if len(matches) == 1 else max(matches, key=self._merit)
        (in_page, length), is_used = kind, self._hit_rates[kind] >= WORTHWHILE
        count = DRAFT_TOKENS[in_page][length >= SURE] if is_used else 4
        text = (page_text if in_page else output)[at + length : at + length + count * CHARACTERS_A_TOKEN]
        draft = self._model.tokenize(text)[:count] if is_used else []
        return Guess(draft, text, kind, at if in_page else place) if text else None

    def judge(self, guess: Guess, token: int) -> None:
        draft = guess.tokens
        # Tokenising is slow, and needless where the token does not even spell the text's start.
        if not draft and guess.text.startswith(_spelling(self._model.tokenizer, token).rstrip("\ufffd")):
            draft = self._model.tokenize(guess.text)
        rate = self._hit_rates[guess.kind]
        self._hit_rates[guess.kind] = rate + LEARNING_RATE * ((draft[:1] == [token]) - rate)

    def _merit(self, match: tuple[Kind, int]) -> tuple[bool, int, bool]:
        (in_page, length), _ = match
        return self._hit_rates[in_page, length] >= WORTHWHILE, length, in_page

    def _output(self, branch: int, tokens: Sequence[int]) -> str:
        """Return the end of the branch's text. Each token is decoded once, unless it ends mid-character."""
        decoded, text = self._outputs.get(branch, (max(len(tokens) - RECALL, 0), ""))
        if len(tokens) == decoded + 1:
            text += _spelling(self._model.tokenizer, tokens[-1])
        else:
            text += self._model.detokenize(tokens[decoded:])
        text = text[-RECALL:]
        if not text.endswith("\ufffd") or len(tokens) - decoded >= UNSETTLED:
            self._outputs[branch] = len(tokens), text
        return text


def _longest_match(output: str, page_text: str | None, place: int) -> list[tuple[Kind, int]]:
    """Find the longest match of the output's end, in `page_text` or, if that is None, earlier in the output.

    In the page's text, a match from `place` on is preferred.
    """
    longest = []
    for length in MATCHES:
        end = output[-length:]
        if page_text is None:
            at = output.rfind(end, 0, -1)
        elif (at := page_text.find(end, place)) < 0:
            at = page_text.find(end)
        if at < 0 or len(end) < length:
            break
        longest = [((page_text is not None, length), at)]
    return longest


@lru_cache(maxsize=2**16)
def _spelling(tokenizer: Tokenizer, token: int) -> str:
    return tokenizer.decode([token], skip_special_tokens=False)
