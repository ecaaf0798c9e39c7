from dataclasses import replace
from random import Random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_synth.marathon import Marathon
from data_synth.render.scanning import Scan
from train.batches import IGNORE, Sample
from train.nano.glyphs import token_targets
from train.nano.shared import CONTEXT, SIDE, upright
from ucr.nano import pages as nano


@given(st.integers())
def test_a_visual_token_is_taught_its_characters_and_those_before_them(seed):
    blocks = nano.compose(Random(seed))
    glyphs, _, sources = token_targets(blocks)
    for block in blocks:
        text = "\0" * CONTEXT + block.text + "\n"
        for index, cell in enumerate(nano.cells(block)):
            token, half = divmod(cell, 2)
            slots = bytes(glyphs[token].tolist()).decode()
            assert slots[half : half + CONTEXT + 1] == text[index : index + CONTEXT + 1]
            if sources[1, token] != IGNORE:
                assert glyphs[token, CONTEXT - 1] in glyphs[sources[1, token], CONTEXT:]


def test_a_turned_page_is_taught_as_the_upright_one():
    def tiles(sheet):
        ink = 255 - np.asarray(sheet.render()[0].convert("L"), dtype=int)
        return ink.reshape(SIDE, -1, SIDE, 256 // SIDE).sum((1, 3)).flatten()

    def sample(sheet, *tags):
        return Sample([0], [list(sheet.blocks)], [], [], frozenset(tags))

    told = 0
    for number, sheet in enumerate(Marathon(seed=0, documents=1, style="nano")._typeset(0)[1]):
        if sheet.tags:
            continue
        turned = replace(sheet, scan=Scan(quarter_turns=number % 4))
        blocks, tokens = upright(sample(turned, "rotated"))
        if blocks:
            told += 1
            assert list(map(nano.runs, blocks)) == list(map(nano.runs, sheet.blocks))
            assert (tiles(turned)[tokens] == tiles(sheet)).all()
    assert told > 0.95 * number
