from random import Random

from hypothesis import given
from hypothesis import strategies as st

from data_synth import nano
from train.batches import IGNORE
from train.reading_aids.glyphs import token_targets
from train.reading_aids.shared import CONTEXT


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
