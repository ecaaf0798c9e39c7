"""Test pages whose text is known."""

import textwrap
from random import Random

from PIL import Image, ImageDraw, ImageFont

from ucr.model.config import ModelConfig
from ucr.nano import pages as nano

# Each is longer than the released window of 128 tokens, so that its end is read through the attention rule.
TEXTS = (
    (
        "The Harbour at Low Water",
        "The ferry left the northern pier at 6:45 with 212 passengers, nine bicycles and a crate of young "
        "apple trees. Fog lay so thick on the channel that the pilot steered by the bell of the outer buoy, "
        "and the crossing took almost twice as long as the timetable allowed.",
        "By noon the tide had drawn back from the quay. Children searched the mud for crabs while two "
        "fishermen mended a net that a storm had torn in March. The harbour office recorded a depth of 3.8 "
        "metres at the entrance, the lowest since the survey of 1974, and advised larger vessels to wait "
        "outside until the evening.",
    ),
    (
        "Notes on the Orchard",
        "Of the 58 trees that were planted on the southern slope, all but four survived their first winter. "
        "The gardener wrapped each trunk in straw, dug a shallow trench against the rain, and measured the "
        "new shoots every Friday with a folding rule.",
        "The first harvest came in the fifth year and weighed 730 kilograms. Most of it went to the press "
        "in the village, where a quarter was kept as payment. The rest was laid on wooden racks in the "
        "cellar, which stays cool enough for the late varieties to last until the following April.",
    ),
)
SIZE, MARGIN, LINE = (1400, 700), 90, 42  # in pixels


def known_pages(config: ModelConfig) -> list[tuple[Image.Image, str]]:
    """Return two pages with their text. nano gets pages of its own kind, as it reads no others."""
    if config.views and config.views.global_size == nano.SIZE[0]:
        composed = [nano.compose(Random(seed)) for seed in (1, 2)]
        return [(nano.render(page).convert("RGB"), " ".join(x.text for x in page)) for page in composed]
    return [(_typeset(*parts), " ".join(parts)) for parts in TEXTS]


def _typeset(title: str, *paragraphs: str) -> Image.Image:
    page = Image.new("RGB", SIZE, "white")
    draw, top = ImageDraw.Draw(page), MARGIN + 2 * LINE
    draw.text((MARGIN, MARGIN), title, "black", ImageFont.load_default(44))
    for paragraph in paragraphs:
        for line in [*textwrap.wrap(paragraph, 88), ""]:
            draw.text((MARGIN, top), line, "black", ImageFont.load_default(28))
            top += LINE
    return page
