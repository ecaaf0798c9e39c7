"""A page's evidence together with what its fonts and its document say, as the rules of layout need it."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from data_synth.label.text.faces import Face, face_of, is_bold, typewriter_fonts
from data_synth.label.text.typography import Typography
from ucr.evidence.ink import Rectangle, clusters_of
from ucr.evidence.layout.lines import Line
from ucr.evidence.page import Evidence


@dataclass(frozen=True, eq=False)
class Sheet:
    evidence: Evidence
    typography: Typography
    _faces: dict[Line, Face] = field(default_factory=dict)

    @property
    def drawn(self) -> np.ndarray:
        assert self.evidence.drawn is not None
        return self.evidence.drawn

    @cached_property
    def dashes(self) -> list[Rectangle]:
        """The horizontal strokes that are too short to be rules."""
        marks, most = clusters_of(self.drawn & ~self.evidence.rules), max(8, self.evidence.height / 5)
        return [box for box in marks if box[3] - box[1] < most < box[2] - box[0]]

    @cached_property
    def typewriters(self) -> frozenset[str]:
        """The fonts that mean code."""
        return frozenset() if self.typography.is_typewritten else typewriter_fonts(self.evidence.lines)

    @cached_property
    def body(self) -> Face:
        """The body's typeface.

        It has this page's usual font, and the document's usual size unless this page's prose is larger.
        """
        letters = Counter[tuple[str, float]]()
        for line in self.evidence.lines:
            if (face := self.face(line)).typed < 0.5:
                letters[face.font, face.size] += line.letters
        font, size = max(letters, key=letters.__getitem__, default=("", self.typography.size))
        is_long = letters[font, size] > 400
        size = max(size, self.typography.size) if is_long else self.typography.size or size
        return Face(size, is_long and is_bold(font), False, font, 0)

    @cached_property
    def compounds(self) -> set[str]:
        return self.typography.compounds | self.evidence.compounds

    def face(self, line: Line) -> Face:
        if line not in self._faces:
            self._faces[line] = face_of(line, self.typewriters)
        return self._faces[line]

    def is_set_as_text(self, line: Line) -> bool:
        """Return whether a line is set like the page's prose, code or headings, unlike a figure's labels."""
        face = self.face(line)
        if (
            any(word.glyphs[0].angle for word in line.words if word.glyphs)
            or face.size < 0.93 * self.body.size
        ):
            return False
        is_heading = (
            any(abs(size - face.size) < 0.2 for size in self.typography.levels) and line.text[0].isdigit()
        )
        is_body = face.font == self.body.font and face.is_sized_like(self.body) and line.letters > 4
        return is_body or face.typed > 0.9 or (is_heading and line.letters > 6)
