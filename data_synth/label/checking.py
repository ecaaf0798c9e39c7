"""Tagging the labels that disagree with their page, whichever labeller made them."""

from data_synth.label.page import InputPage, witness
from data_synth.label.results import Labels
from ucr.check.by_ink import pictured_text
from ucr.check.labels import FORMULA_AS_TEXT, disagreements
from ucr.dataset.format import DISAGREES
from ucr.evidence.gathering import from_ink, gather
from ucr.evidence.page import Evidence
from ucr.evidence.pose import Pose

# What a labeller says of its own work, by a tag, counts as a reason too.
_ADMITTED = {"doubtful": "the labeller is unsure of the text", "formulas as text": FORMULA_AS_TEXT}
_NO_WITNESS = ("ppocr", "auto", "text")  # on a scan, the check's OCR would only repeat their output


def checked(labels: Labels, page: InputPage, labeller: str = "", *, ocr: bool = True) -> Labels:
    """Tag labels that disagree with the page: `disagrees`, and `disagrees: REASON` for each reason.

    Without `ocr`, a scan is compared only with its ink.
    """
    if labels.error:
        return labels
    reasons = [reason for tag, reason in _ADMITTED.items() if tag in labels.tags]
    evidence = _evidence(labels, page, ocr and labeller not in _NO_WITNESS)
    reasons += disagreements(labels.blocks, evidence)
    if not reasons:
        return labels
    tags = [*labels.tags, DISAGREES, *(f"{DISAGREES}: {reason}" for reason in reasons)]
    return labels._replace(tags=tuple(dict.fromkeys(tags)))


def _evidence(labels: Labels, page: InputPage, ocr: bool) -> Evidence:
    layer = page.from_layer
    if layer and layer.lines and not (ocr and pictured_text(layer)):
        return layer
    if ocr:
        return gather(page.image, page.source.layer(), witness(), page.source.turned)
    turn = 90 * _is_sideways(labels)
    return from_ink(page.image.rotate(turn, expand=True), Pose(turn), None)


def _is_sideways(labels: Labels) -> bool:
    """Return whether the text runs up or down. Ink shows the size of type only if the lines run across."""
    boxes = [block.box for block in labels.blocks if block.box and block.text]
    return "rotated" in labels.tags and 2 * sum(x[3] - x[1] > x[2] - x[0] for x in boxes) > len(boxes)
