"""The decoding of one prompt: it accepts verified tokens, forks children, and emits finished pages."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ucr.attention.cache import Cache
from ucr.attention.gate import blocks_read
from ucr.document import Forced
from ucr.engine.branches import CUTS, Branch, OpenPage, splice
from ucr.engine.drafts import Lookup
from ucr.engine.encoding import PageEncoder
from ucr.engine.guard import Overruled, PageGuard
from ucr.engine.horizon import Carry, border, has_horizon
from ucr.engine.loops import is_looping, looped_blocks, may_begin_loop
from ucr.engine.memory import most_bytes
from ucr.engine.options import ONE_PAGE_WINDOW, PAGES_WINDOW, Decoding
from ucr.engine.request import Request, SharedImage
from ucr.errors import InputError
from ucr.model.base import Model

CHECK_EVERY = 32  # tokens of a page or a child between two checks for a loop
PARSE_EVERY = 128  # the same for the slower check for a loop of blocks, until one may have begun
MARKER_TOKENS = 16  # the most tokens that spell a page marker which is ordinary text


@dataclass(frozen=True)
class Written:
    """A finished page."""

    raw: str
    status: str
    forced: tuple[Forced, ...]
    tokens: int
    steps: int  # since the page before it was finished
    seconds: float  # likewise
    script: list[int]  # the trunk's tokens, if they led on to another page
    blocks: tuple[float, float] | None  # the mean candidate and selected blocks for a token


class Generation:
    """A request's state. Clients read `pages`, `tokens`, `is_done`, `error` and, at the end, `carry`.

    It may finish with fewer pages than were asked for, or if those were several, with none.
    """

    trunk: Branch
    cache: Cache

    def __init__(self, model: Model, decoding: Decoding, request: Request) -> None:
        # The request is not kept, since it would keep its features and its carried rows alive.
        pages, scripts = request.pages, request.scripts
        self.model, self.decoding, self.prompt, self.page_count = model, decoding, request.prompt, pages
        self.unencoded, self.pages_in_prompt = deque(request.images), request.pages_in_prompt
        self.image_mode = request.image_mode
        self.features = [] if request.features is None else [request.features]
        self.cap = decoding.page_cap(model.config.max_page_tokens)
        self.cap = min(request.max_page_tokens or self.cap, self.cap)
        self.no_repeat = (decoding.no_repeat or 0) if request.no_repeat is None else request.no_repeat
        self.no_repeat_window = request.no_repeat_window or decoding.no_repeat_window
        self.temperature, self.seed = request.temperature, request.seed
        self.carry = request.carry  # from the chunk before until `start`, and for the next one after the end
        self.texts, self.lookup = request.texts, Lookup(model)
        self.logits_hook, self.drafter = request.logits_hook, request.drafter
        self.error: InputError | None = None
        self.pages: list[Written] = []
        self.children: list[Branch] = []
        self.steps = self.tokens = self.peak_bytes = self._steps_given = 0
        self.seconds = 0.0  # the engine's time spent on it since the last page
        self._scripts = scripts
        self._ends_at_loop = request.ends_at_loop and has_horizon(model.config) and decoding.chunk_pages != 0
        self._open = deque([OpenPage(len(scripts), sum(map(len, scripts)))])
        # Where the page marker is ordinary text, it is found in the decoded output.
        self._text_marker = None
        if model.config.decoder.page_token is None and model.marks_pages(pages):
            self._text_marker = model.page_marker
        self._last_script = scripts[-1] if scripts else []

    @property
    def branches(self) -> list[Branch]:
        """The live branches, with the children first."""
        if not self.children:
            return [self.trunk] if self.trunk.is_live else []
        children = [child for page in self._open for child in page.children if child.is_live]
        return [*children, self.trunk] if self.trunk.is_live else children

    @property
    def is_done(self) -> bool:
        return not self._open

    def most_bytes(self) -> int:
        return most_bytes(self.model, len(self.prompt), self.page_count, self.cap, self.decoding.branches)

    def encode_next(self, encoder: PageEncoder) -> None:
        image = self.unencoded.popleft()
        shared = image if isinstance(image, SharedImage) else SharedImage(image)
        if shared.features is None:
            shared.features = encoder(shared.render(), self.pages_in_prompt, self.image_mode)
        self.features.append(shared.features)

    def start(self) -> None:
        """Prefill the KV cache, up to the token that the first decode step feeds."""
        decoder, carry, marker = self.model.decoder, self.carry, self.model.config.decoder.page_token
        self.cache = cache = decoder.new_cache(self.prompt, carry.page if carry else 0)
        cache.stays_in_pages, self.carry = True, None
        last_page = self.page_count + (carry.page if carry else 0)
        if self.decoding.reuse and has_horizon(self.model.config) and last_page + 1 in cache.trunk.images:
            cache.pinned = border(cache, last_page)
        guard, given = self._guard(self.page_count, marker), [t for script in self._scripts for t in script]
        if marker is not None and (carry or self.model.separates_pages):
            given = given or [marker]
        if carry:
            assert marker is not None
            head, tail_tokens, tail = len(carry.head_tokens), carry.tail_tokens, carry.tail
            decoder.adopt(cache, carry.head_tokens, carry.head)
            del carry  # so that its rows are gone before the cache takes its full size
            self._prefill(self.prompt[head : -len(tail_tokens) or None])
            decoder.adopt(cache, tail_tokens, tail)
            cache.peak_bytes += tail.nbytes  # these rows waited beside it
            guard.remember(tail_tokens)
            if not self.model.separates_pages:  # there, the model is never asked for a marker
                guard.overruled.append(Overruled(0, marker, None, "chunk"))
            unfed = given
        else:
            unfed = self.prompt + given
        self._prefill(unfed[:-1])
        guard.record(given)
        if self._scripts:
            guard.opened, guard.length = len(self._scripts) + 1, 0
        self.trunk = Branch(cache.trunk, guard, unfed[-1], self._open[0], tokens=given)

    def usable(self, branch: Branch, draft: Sequence[int]) -> list[int]:
        """Cut a draft before the first token that the branch would never be fed."""
        config, guard = self.model.config, branch.guard
        markers = guard.pages - guard.opened
        for count, token in enumerate(draft := draft[: self._room(branch) - 1]):
            markers -= token == guard.page_token
            if markers < 0 or token == config.eos_token or token >= config.decoder.vocab_size:
                return list(draft[:count])
        return list(draft)

    def verify(self, branch: Branch, draft: list[int], logits: Tensor, best: Sequence[int]) -> int:
        """Verify a draft against the logits [1 + draft, vocab], and return how many tokens were accepted.

        The first row is that of the branch's pending token.
        """
        if not branch.is_live:  # its page was put off earlier in this step
            return 0
        for row, guess in enumerate([*draft, None]):
            branch.page.places.append(branch.tracker.advance(branch.pending))
            if self.logits_hook:
                branch.pending = branch.guard.choose(self.logits_hook(branch, logits[row]))
            else:
                branch.pending = branch.guard.choose(logits[row], best[row])
            self._take(branch)
            if not branch.is_live or branch.pending != guess:
                break
        return row

    def end_step(self) -> None:
        self.steps += 1
        for page in self._open:
            if page.children:
                self._stop_overlong_children(page)
        while self._open and self._open[0].is_finished:
            self.pages.append(self._written(self._open.popleft()))
        self.peak_bytes = self.cache.peak_bytes
        if self.is_done:
            trunk, pages = self.trunk, len(self._scripts) + len(self.pages)
            hands_on = len(self.cache.pinned) or (self.model.separates_pages and self.decoding.reuse)
            if hands_on and trunk.ended and pages == self.page_count:
                last_page = trunk.tokens[len(trunk.tokens) - trunk.guard.length + 1 :]
                self.carry = Carry.of(self.cache, self.prompt, last_page)
            del self.cache

    def abort(self) -> None:
        """Drop the unfinished pages, and free the cache and the features."""
        self._open.clear()
        self.features, self.carry = [], None
        if hasattr(self, "cache"):
            del self.cache

    def _prefill(self, tokens: list[int]) -> None:
        """Append tokens to the cache without keeping hidden states.

        The first call uses all image features.
        """
        features, self.features = torch.cat(self.features) if self.features else None, []
        deque(self.model.decoder.append(self.cache, tokens, features), maxlen=0)

    def _guard(self, pages: int, marker: int | None) -> PageGuard:
        config = self.model.config
        is_alone = self.page_count == 1 and len(self.cache.trunk.images) <= 1  # without border pages
        window = self.no_repeat_window or (ONE_PAGE_WINDOW if is_alone else PAGES_WINDOW)
        ends_each_page = self.model.separates_pages
        repeatable = set(map(self.model.tokenizer.token_to_id, self.decoding.no_repeat_except or ()))
        return PageGuard(
            pages, self.cap, config.eos_token, marker, self.no_repeat, window, ends_each_page, repeatable
        )

    def _room(self, branch: Branch) -> int:
        """Return how many tokens the context still has room for in a branch, including its pending one."""
        tracker = branch.tracker
        return self.model.config.decoder.context - (tracker.length - tracker.branch_start + tracker.fork)

    def _take(self, branch: Branch) -> None:
        """Act on the token that a branch has just chosen."""
        token, guard, page = branch.pending, branch.guard, branch.page
        last = guard.overruled[-1] if guard.overruled else None
        is_cut = last is not None and last.at == len(branch.tokens) and last.rule in CUTS
        page.is_cut |= is_cut
        if token == guard.eos_token:
            branch.ended = not is_cut
            return self._stop(branch)
        branch.tokens.append(token)
        self.tokens += 1
        if self._room(branch) <= 1:
            return self._run_out(branch)
        if branch is self.trunk:
            self._turn_or_fork(token)
        if guard.length and guard.length % CHECK_EVERY == 0 and self._loops(branch):
            page.is_cut = True
            # The loop would stay in the next page's window. A chunk is cheap to begin again without it.
            guard.cut("loop", is_final=self._ends_at_loop)

    def _turn_or_fork(self, token: int) -> None:
        trunk, forks, page = self.trunk, self.model.config.decoder.forks, self.trunk.page
        guard = trunk.guard
        if self._text_marker and guard.opened < guard.pages and self._ends_with_marker(trunk):
            guard.turn_page()
        if guard.opened > page.index + 1:  # text before the first marker stays with the first page
            page.end, trunk.place = len(trunk.tokens), 0
            trunk.page = OpenPage(page.index + 1, page.end)
            self._open.append(trunk.page)
        elif forks and token == forks.fork_token:
            if len(page.children) == self.decoding.max_forks:
                page.is_cut = True
                return guard.cut("forks")
            number = len(self.children) + 1
            child = Branch(self.cache.fork(), self._guard(0, None), forks.child_token, page, number)
            page.children.append(child)
            self.children.append(child)

    def _ends_with_marker(self, trunk: Branch) -> bool:
        """Whether the last token completes a page marker that is spelt in ordinary tokens."""
        marker, raw_output = self._text_marker or "", self.model.raw_output
        recent = trunk.tokens[-min(trunk.guard.length, MARKER_TOKENS) :]
        count = raw_output(recent).count(marker)
        return count > 0 and count > raw_output(recent[:-1]).count(marker)

    def _loops(self, branch: Branch) -> bool:
        model, tokens = self.model, branch.tokens[-branch.guard.length :]
        if is_looping(tokens, model.detokenize):
            return True
        page = branch.page
        if branch is not self.trunk or (len(tokens) % PARSE_EVERY and not page.may_loop):
            return False
        blocks = model.dialect.parse_page(model.detokenize(tokens))[:-1]
        page.may_loop = may_begin_loop(blocks)
        return bool(looped_blocks(blocks))

    def _stop_overlong_children(self, page: OpenPage) -> None:
        allowance = page.allowance(self.cap)
        for child in page.children:
            if child.is_live and len(child.tokens) > allowance:
                self._stop(child)

    def _stop(self, branch: Branch) -> None:
        branch.is_live = False
        if branch is self.trunk:
            branch.page.end = len(branch.tokens)
        else:
            self.cache.close(branch.tracker)

    def _run_out(self, branch: Branch) -> None:
        """Handle a full context. A page that shared its prompt with others is deferred to the next prompt."""
        page = branch.page
        if self.page_count == 1:
            page.is_cut = True
            branch.guard.overruled.append(
                Overruled(len(branch.tokens), branch.guard.eos_token, None, "context")
            )
            return self._stop(branch)
        for other in self.branches:
            if other.page.index >= page.index:
                self._stop(other)
        self._open = deque(earlier for earlier in self._open if earlier.index < page.index)

    def _written(self, page: OpenPage) -> Written:
        model, trunk, config = self.model, self.trunk, self.model.config
        script = trunk.tokens[page.start : page.end]
        leads_on = page is not trunk.page
        tokens, overruled = script, trunk.overruled(page.start, page.start + len(script) + (not leads_on))
        if forks := config.decoder.forks:
            allowance, children = page.allowance(self.cap), []
            for child in page.children:
                records = child.overruled(0, allowance + (len(child.tokens) <= allowance))
                if len(child.tokens) > allowance:
                    page.is_cut, child.ended = True, False
                    records.append(Overruled(allowance, config.eos_token, child.tokens[allowance], "budget"))
                children.append((child.tokens[:allowance], records))
            tokens, overruled = splice(script, overruled, children, forks.fork_token, forks.child_token)
        raw = model.raw_output([token for token in tokens if token != config.decoder.page_token])
        if marker := self._text_marker:  # a token may spell the marker's end and more
            lead = model.raw_output(self._last_script).rpartition(marker)[2]
            raw = lead + (raw.rpartition(marker)[0] if leads_on else raw).replace(marker, "")
        forced = tuple(
            Forced(
                at, model.detokenize([token]), None if wanted is None else model.detokenize([wanted]), rule
            )
            for at, token, wanted, rule in overruled
        )
        steps, self._steps_given, self._last_script = self.steps - self._steps_given, self.steps, script
        seconds, self.seconds = self.seconds, 0.0
        status = "truncated" if page.is_cut else "ok"
        blocks = blocks_read(config.decoder.attention, page.places)
        script = script if leads_on else []
        return Written(raw.strip(), status, forced, len(tokens), steps, seconds, script, blocks)
