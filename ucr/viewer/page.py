"""From a model and some pages to one HTML file that needs nothing else."""

import logging
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, Template

from ucr.console import progress_bar
from ucr.document import Pages
from ucr.engine.defaults import with_defaults
from ucr.engine.generation import Generation
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.viewer.data import bytes_per_step, model_data, sequence_data
from ucr.viewer.limits import MOST_BYTES, MOST_OUTPUT_TOKENS
from ucr.viewer.transcript import prompts_for, transcribe
from ucr.viewer.weights import weigh

log = logging.getLogger(__name__)


class Inspection(NamedTuple):
    data: dict[str, Any]  # for `render`
    incomplete: list[int]  # the numbers of the pages whose output was cut off, or never begun


def inspect_pages(model: Model, pages: Pages, max_page_tokens: int | None = None) -> Inspection:
    """Decode the pages and compute each step's attention, stopping before the file grows too large."""
    model, decoding = with_defaults(model, Decoding(max_page_tokens=max_page_tokens, reuse=False))
    images = list(pages)
    prompts = prompts_for(model, [image.size for image in images])
    room = most = min(MOST_OUTPUT_TOKENS, MOST_BYTES // bytes_per_step(model, len(prompts[0].pages)))
    engine, sequences, complete = Engine(model, decoding), [], set[int]()
    with progress_bar() as bar:
        task = bar.add_task("decoding", total=len(pages), note="pages")
        for prompt in prompts:

            def on_progress(generation: Generation, before: int = prompt.pages[0]) -> None:
                note = f"pages, {generation.tokens:,} tokens"
                bar.update(task, completed=before + len(generation.pages), note=note)

            transcript = transcribe(engine, pages, prompt, room, on_progress)
            own = [(pages.numbers[index], images[index]) for index in prompt.pages]
            sequences.append(sequence_data(model, transcript, weigh(model.decoder, transcript), own))
            complete |= {
                index for index, is_ok in zip(prompt.pages, transcript.complete, strict=True) if is_ok
            }
            if (room := room - len(transcript.steps)) <= 0:
                break
    incomplete = [number for index, number in enumerate(pages.numbers) if index not in complete]
    if incomplete and room <= 0:
        log.warning(f"a file holds {most:,} tokens of this model, so decoding stopped; choose fewer --pages")
    return Inspection(model_data(model) | {"sequences": sequences, "incomplete": incomplete}, incomplete)


def render(data: dict[str, Any], title: str) -> str:
    """Render the HTML page. Its security policy runs only our own script and style, and fetches nothing."""
    template, script, style = (
        Path(__file__).with_name(f"viewer.{kind}").read_text(encoding="utf-8")
        for kind in ("html.jinja", "js", "css")
    )
    script_hash, style_hash = (b64encode(sha256(x.encode()).digest()).decode() for x in (script, style))
    return Template(template, autoescape=True, undefined=StrictUndefined).render(
        data=data | {"title": title},
        script=script,
        style=style,
        script_hash=script_hash,
        style_hash=style_hash,
    )
