"""Decoding pages, and keeping all that is needed to run the same tokens through the model again."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ucr.attention.layout import Layout
from ucr.convert.chunks import within_context
from ucr.document import Pages
from ucr.engine.branches import Branch
from ucr.engine.generation import Generation
from ucr.engine.request import Request, SharedImage
from ucr.engine.scheduler import Engine
from ucr.errors import InputError
from ucr.model.cells import Cell
from ucr.model.processor import Processor, Size
from ucr.viewer.limits import MOST_PROMPT_TOKENS


class Prompt(NamedTuple):
    pages: Sequence[int]  # indices into the document's chosen pages
    tokens: list[int]
    cells: list[list[Cell]]  # the cells of each page's image tokens


class Step(NamedTuple):
    """One choice of a token."""

    query: int  # the token whose logits it was chosen from
    token: int  # where it stands, which is just after the query
    rule: str  # the rule by which a guard overruled the model, or empty


@dataclass(frozen=True)
class Transcript:
    """One prompt and its output, laid out as in training: the trunk, and then each child."""

    prompt: Prompt
    features: Tensor  # [image tokens, C]
    tokens: list[int]
    layout: Layout
    steps: list[Step]  # in reading order, so a child follows its <FORK>
    complete: list[bool]  # for each page, whether the model wrote it to its end


def prompts_for(model: Processor, sizes: Sequence[Size]) -> list[Prompt]:
    """Return one prompt for all pages or, if the model reads a page at a time, one for each."""
    indices, prompts = range(len(sizes)), []
    for group in [indices] if model.takes_several_pages else [indices[i : i + 1] for i in indices]:
        own = [sizes[index] for index in group]
        tokens, most = model.prompt(own), min(MOST_PROMPT_TOKENS, model.config.decoder.context - 1)
        if len(tokens) > most and len(own) > 1:
            raise InputError(
                f"{len(own)} pages take {len(tokens):,} tokens, and a prompt may have {most:,}; "
                "choose fewer --pages"
            )
        cells = [model.image_cells(size, model.pages_in_prompt(len(own))) for size in own]
        prompts.append(Prompt(group, within_context(model, tokens, len(own)), cells))
    return prompts


def transcribe(
    engine: Engine,
    pages: Pages,
    prompt: Prompt,
    most_tokens: int,
    on_progress: Callable[[Generation], None] = lambda _: None,
) -> Transcript:
    """Decode a prompt, until its end or the first step that reaches `most_tokens`."""
    images = [SharedImage(partial(pages.__getitem__, index)) for index in prompt.pages]
    request = Request(
        prompt=prompt.tokens,
        pages=len(images),
        images=images,
        pages_in_prompt=engine.model.pages_in_prompt(len(images)),
        ends_at_loop=False,
        texts=[pages.text(index) for index in prompt.pages].__getitem__,
    )
    generation = engine.add(request)
    while not generation.is_done and generation.tokens < most_tokens:
        engine.step()
        on_progress(generation)
    engine.abort(generation)
    if generation.error:
        raise generation.error
    complete = [page.status == "ok" for page in generation.pages]
    complete += [False] * (len(images) - len(complete))
    features = torch.cat([image.features for image in images if image.features is not None])
    return Transcript(prompt, features, *_laid_out(generation), complete)


def _laid_out(generation: Generation) -> tuple[list[int], Layout, list[Step]]:
    """Return a generation's tokens, token layout and steps.

    A child is placed by where it forked, since a guard may have refused a <FORK> its child.
    """
    model, prompt, trunk = generation.model, generation.prompt, generation.trunk
    tracker, forks = model.decoder.tracker(prompt), model.config.decoder.forks
    tokens, places, parents = prompt + _chosen(trunk), [], {}
    children = {child.tracker.fork: child for child in generation.children}
    for index, token in enumerate(tokens):
        if index in children:
            parents[index] = copy(tracker)
        places.append(tracker.advance(token))
    steps = []
    # Where pages are separate, the first marker is given and not chosen.
    for step in _steps(trunk, len(prompt))[model.separates_pages :]:
        steps.append(step)
        if forks and (child := children.get(step.token)):
            own = [forks.child_token, *_chosen(child)]
            places += map(parents[step.token].child(first_index=len(tokens)).advance, own)
            steps += _steps(child, len(tokens) + 1)
            tokens += own
    return tokens, Layout.of(places), steps


def _chosen(branch: Branch) -> list[int]:
    """Return a branch's tokens, including EOS if it chose that."""
    has_ended = not branch.is_live and branch.pending == branch.guard.eos_token
    return [*branch.tokens, branch.pending] if has_ended else branch.tokens


def _steps(branch: Branch, start: int) -> list[Step]:
    """Return a branch's steps, where `start` is the index of its first token."""
    rules = {x.at: x.rule for x in branch.guard.overruled}
    return [Step(start + at - 1, start + at, rules.get(at, "")) for at in range(len(_chosen(branch)))]
