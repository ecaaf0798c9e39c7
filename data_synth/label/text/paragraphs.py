"""Group the lines of a column into paragraphs, headings, list items, captions and footnotes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from data_synth.label.text.displays import ENDED, ITEM
from data_synth.label.text.faces import LARGER, baseline_of
from data_synth.label.text.sheet import Sheet
from data_synth.label.text.spelling import joined
from data_synth.label.text.tags import Tags
from ucr.document.markdown.words import is_spaced
from ucr.evidence.layout.lines import Line
from ucr.evidence.layout.paragraphs import CAPTION, title_level

_NOTE_MARK = re.compile(r"\$\^\{[^{}]{1,4}\}\$|\d{1,3}(?![\d.,])|[*∗†‡§¹²³⁴⁵⁶⁷⁸⁹①-⑳]")
_ENTRY = re.compile(
    r"(?:(?:[.·…] ?){4}\W*+\w{1,5}|\. \. \d++)(?:, \d++)*+$"
)  # of a table of contents or an index
_REFERENCE = re.compile(r"\[\w[\w+]{0,9}\] ")
_LONGEST_TITLE = 200  # characters


@dataclass(frozen=True)
class Column:
    lines: Sequence[Line]
    sheet: Sheet
    tags: Tags
    leadings: dict[int, float]  # for each size of type, the usual distance between a paragraph's lines

    def blocks(self) -> Iterator[Line]:
        """Yield the column's blocks, each with its label and the text of its lines."""
        groups = self._groups()
        labels = [self._label(groups, index) for index in range(len(groups))]
        for index in self._footnotes(groups, labels):
            labels[index] = "page_footnote"
        for group, label in zip(groups, labels, strict=True):
            yield group[0] if group[0].label else Line.of(group, self._text(group, label), label)

    def _groups(self) -> list[list[Line]]:
        groups: list[list[Line]] = []
        current: list[Line] = []
        for line in self.lines:
            if current and not line.label and self._goes_on(current, line):
                current.append(line)
                continue
            groups.append([line])
            is_beside = current and (line.left > current[-1].right or line.right < current[-1].left)
            if not (line.label == "image" and is_beside):  # text may flow around a figure
                current = [] if line.label else groups[-1]
        return groups

    def _goes_on(self, group: list[Line], line: Line) -> bool:
        last = group[-1]
        face, last_face = self.sheet.face(line), self.sheet.face(last)
        size, step = max(face.size, last_face.size), baseline_of(line) - baseline_of(last)
        leading = self.leadings.get(round(size), 1.3 * size)
        is_short, has_ended = self._stops_short(group, last, line), bool(ENDED.search(last.text))
        is_mid_sentence = not (is_short or has_ended) and (line.text[0].islower() or line.text[0] in "$(")
        if line.left > last.right or line.right < last.left or step > 1.7 * leading or _is_entry(last):
            return False
        is_one_size = face.is_sized_like(last_face) or max(face.typed, last_face.typed) > 0.5
        marker = ITEM.match(line.text) or _REFERENCE.match(line.text)
        is_bulleted = bool(
            marker and marker.lastgroup == "bullet" and (is_short or line.text[0] not in "-–—*")
        )
        # Some programs tag each line as a paragraph, and some a whole page.
        together = self.tags.are_together(last, line)
        if together and is_one_size and not is_bulleted and step < 1.12 * leading:
            return True
        if not is_one_size or is_bulleted or (together is False and not is_mid_sentence):
            return False
        has_maths = any(word.is_maths for word in last.words + line.words)
        if step > 1.1 * leading and not (is_mid_sentence and (has_maths or step < 1.25 * leading)):
            return False
        is_in_list = ITEM.match(group[0].text) and line.left < group[0].left + size / 2
        if (marker and (is_short or has_ended or is_in_list)) or (_is_entry(line) and is_short):
            return False
        is_next_note = line.words[0].script == "^" and (is_short or group[0].words[0].script == "^")
        if (CAPTION.match(line.text) and (is_short or has_ended)) or is_next_note:
            return False
        is_heading = size > LARGER * self.sheet.body.size
        if face.is_bold != last_face.is_bold and (is_short or (has_ended and not is_heading)):
            return False
        if is_heading and title_level(line.text) and title_level(group[0].text):
            return False
        shift = line.left - last.left
        if abs(line.centre - last.centre) < size / 2 < abs(shift):  # centred
            return not (has_ended and abs(shift) > 2 * size)
        if is_short and not is_heading and (has_ended or abs(shift) > size / 2):
            return False
        # A first line may be indented or hang, and text may flow around a figure.
        return len(group) == 1 or abs(shift) < 0.7 * size or is_mid_sentence

    def _stops_short(self, group: Sequence[Line], line: Line, following: Line) -> bool:
        """Return whether the next word would have fitted on the line.

        A quotation or an abstract has a margin of its own.
        """
        right = max(other.right for other in [*group, following])
        if len(group) == 1 or not any(other.letters >= 35 for other in group):
            near = (x for x in self.lines if not x.label and abs(x.left - line.left) < 3 * line.height)
            right = max(
                [right, *(other.right for other in near if abs(other.top - line.top) < 12 * line.height)]
            )
        word = following.words[0].box[2] - following.left
        for other in following.words[1:]:
            if other.is_after_space or not is_spaced(other.text[0]):
                break
            word = other.box[2] - following.left
        return not line.text.endswith("-") and right - line.right > word + 1.5 * line.height

    def _label(self, groups: Sequence[Sequence[Line]], index: int) -> str:
        group = groups[index]
        if group[0].label:
            return group[0].label
        text, role = " ".join(line.text for line in group), self.tags.role_of(group[0])
        if role in ("image_caption", "page_footnote"):
            return role
        if CAPTION.match(text):
            return "image_caption"
        if self._is_title(groups, index, text, is_tagged=role == "title"):
            return "title"
        return "list_item" if ITEM.match(text) and not _is_entry(group[-1]) else "text"

    def _is_title(self, groups: Sequence[Sequence[Line]], index: int, text: str, *, is_tagged: bool) -> bool:
        group, body = groups[index], self.sheet.body
        faces = [self.sheet.face(line) for line in group]
        is_words = sum(map(str.isalpha, text)) >= max(2, len(text.lstrip("0123456789. ")) / 3)
        if len(group) > 4 or len(text) > _LONGEST_TITLE or _is_entry(group[-1]):
            return False
        is_bold = all(face.is_bold for face in faces) and not body.is_bold
        is_large = faces[0].size > LARGER * body.size
        if is_tagged and (is_large or is_bold or not ENDED.search(text)):
            return True
        marker = ITEM.match(text)
        if not is_words or (marker and marker["bullet"]) or text[-1] in ",;，；" or "@" in text:
            return False
        if is_large and (is_bold or faces[0].size > 1.3 * body.size or title_level(text)):
            return is_bold or title_level(text) is not None or text[-1] not in ".。"
        # In the body's size, a heading stands alone, nearer to what follows it than to what it follows.
        before = groups[index - 1][-1] if index else None
        after = groups[index + 1][0] if index + 1 < len(groups) else None
        above = group[0].top - before.bottom if before else inf
        below = after.top - group[-1].bottom if after else 0
        is_heavy = group[0].stroke > 1.3 * self.sheet.evidence.body.stroke and faces[0].font != body.font
        is_marked = is_large or is_bold or is_heavy or faces[0].is_italic or (title_level(text) or 0) > 2
        is_marked = (is_marked and (is_bold or is_large or ":" not in text)) or (
            text.isupper() and len(text) > 5
        )
        is_alone = (
            len(group) <= 1 + is_bold
            and above > 0.3 * body.size
            and (is_bold or above > below - 0.1 * body.size)
        )
        is_legible = faces[0].size > 0.88 * body.size and faces[0].typed < (0.95 if is_bold else 0.5)
        is_introducing = after is not None and (is_bold or after.letters > 25)
        return is_marked and is_alone and is_legible and is_introducing and text[-1] not in ".:。："

    def _footnotes(self, groups: Sequence[Sequence[Line]], labels: Sequence[str]) -> range:
        """Return the range of the footnotes, which end a column in small type, after a rule or a mark."""
        evidence, start = self.sheet.evidence, len(groups)
        for index in reversed(range(len(groups))):
            first = groups[index][0]
            is_small = self.sheet.face(first).size < 0.95 * self.sheet.body.size
            if not (is_small and labels[index] in ("text", "list_item", "code")):
                break
            rows = evidence.rules[max(round(first.top - 1.2 * first.height), 0) : round(first.top + 3)]
            has_rule = (
                rows[:, max(round(first.left), 0) : round(first.left + 3 * first.height)].all(axis=1).any()
            )
            is_low = first.top > 0.5 * evidence.image.height and labels[index] != "code"
            is_marked = _NOTE_MARK.match(first.text) and (first.words[0].script or labels[index] == "text")
            if is_low and (is_marked or (has_rule and index and not groups[index - 1][0].label)):
                start = index
        return range(start, len(groups))

    def _text(self, group: Sequence[Line], label: str) -> str:
        runs = [[group[0].text]]
        for last, line in pairwise(group):
            if label == "text" and self._stops_short(group, last, line):  # as in an address or a poem
                runs.append([])
            end, start = last.words[-1], line.words[0]
            is_cut_code = end.text[-1] == "-" and {end.font, start.font} <= self.sheet.typewriters
            if is_cut_code and runs[-1]:  # typesetters add no hyphen to it
                runs[-1][-1] += line.text
            else:
                runs[-1].append(line.text)
        text = "\n".join(joined(run, self.sheet.compounds) for run in runs)
        marker = ITEM.match(text) if label == "list_item" else None
        return "- " + text[marker.end() :] if marker and marker["bullet"] else text


def _is_entry(line: Line) -> bool:
    """Return whether a line ends in a page number, after dots or a wide space."""
    *words, last = line.words
    is_far = bool(words) and last.text.isdigit() and last.box[0] - words[-1].box[2] > 3 * line.height
    return is_far or _ENTRY.search(line.text) is not None


def leadings_of(columns: Sequence[Sequence[Line]], sheet: Sheet) -> dict[int, float]:
    """Return the line spacing for each size of type: the commonest step after a long, unfinished line."""
    steps = Counter[tuple[int, int]]()
    for last, line in (pair for column in columns for pair in pairwise(column)):
        if not (last.label or line.label or ENDED.search(last.text) or ITEM.match(line.text)):
            size, step = sheet.face(line).size, baseline_of(line) - baseline_of(last)
            is_prose = last.letters > 30 and (line.text[0].islower() or step < 1.6 * size)
            if is_prose and sheet.face(last).is_sized_like(sheet.face(line)) and 0.9 < step / size < 2.6:
                steps[round(size), round(2 * step)] += 1
    ranked = sorted(steps, key=lambda pair: (steps[pair], -pair[1]))
    return {size: step / 2 for size, step in ranked}
