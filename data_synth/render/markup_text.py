"""Write running text as typst source, marking the places at which a line may break."""

import re
from dataclasses import replace

from data_synth.render import measuring
from data_synth.render.design import Design
from data_synth.render.items import Span, Text, flatten
from data_synth.render.literals import literal
from data_synth.render.maths import to_typst

BREAK, NO_BREAK = "\u200b", "\u2060"  # a line may break here, or may not

_STYLES = {"mono": "typewriter", "italic": "emph", "bold": "strong", "struck": "strike", "link": "link"}
_WIDE_RUN = re.compile(f"([{measuring.WIDE}]+)")
_UNSPACED = "\u2e80-\ua4cf\uff00-\uff60"
_SPACE_BY_CHINESE = re.compile(f"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}][^ ])")
_ALPHABETIC = re.compile("[!-\\u02ff\\u0370-\\u0481\\u1e00-\\u1fff]{2}")  # two letters that no font joins
_QUOTE_AFTER_CHINESE = re.compile(f"(?<=[{_UNSPACED}])[\"'/]")  # typst would not break before it
_AFTER_DASH = re.compile(r"(?<=-)-|(?<=-)(?<!\w-)[!-~]")


def write_text(
    text: Text, design: Design, longest: float, *, bold: bool = False, cuttable: bool = False
) -> str:
    """Write text as typst source, letting a line break inside any word of over `longest` ems.

    `bold` says that the text will be set in bold.
    """
    spans = with_breaks(text, design, longest, cuttable)
    return f"{{{';'.join(_span(span, design, bold) for span in spans)}}}" if text else '""'


def with_breaks(text: Text, design: Design, longest: float, cuttable: bool = False) -> Text:
    flat, changes = flatten(text), dict[int, str]()
    # A line that ends among the hyphens of --option would mislead a reader.
    changes |= {after.start(): NO_BREAK + after[0] for after in _AFTER_DASH.finditer(flat)}
    changes |= {quote.start(): BREAK + quote[0] for quote in _QUOTE_AFTER_CHINESE.finditer(flat)}
    for word, _ in measuring.long_words(text, design, longest):
        places = (at for at in word[1:] if _ALPHABETIC.fullmatch(flat, at - 1, at + 1))
        changes |= {at: BREAK + flat[at] for at in places if at not in changes or flat.startswith("----", at)}
    if cuttable:  # parts are joined without a space beside Chinese, so a page must not end at one
        changes |= {space.start(): "\xa0" for space in _SPACE_BY_CHINESE.finditer(flat)}
    if not changes:
        return text
    spans, offset = [], 0
    for span in text:
        changed = "".join(changes.get(at, character) for at, character in enumerate(span.flat, start=offset))
        spans.append(replace(span, text=changed) if span.kind == "text" else span)
        offset += len(span.flat)
    return tuple(spans)


def _span(span: Span, design: Design, bold: bool) -> str:
    if span.kind == "maths":
        return f"inline-formula({literal(span.text)}, ${to_typst(span.text)}$.body)"
    if span.note:
        note = write_text(span.note, design, design.column_width / design.size - 3)
        return f"note({literal(span.text)}, {note})"
    if span.kind != "text":
        return f"{span.kind}({literal(span.text)})"
    source = literal(span.text)
    if (bold or "bold" in span.styles) and not span.text.isascii():
        parts = enumerate(_WIDE_RUN.split(span.text))
        source = "+".join(f"heavy({literal(x)})" if index % 2 else literal(x) for index, x in parts if x)
    for style, function in _STYLES.items():
        if style in span.styles:
            source = f"{function}({source})"
    return source
