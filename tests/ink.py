import numpy as np

from ucr.document.blocks import to_pixels


def assert_boxes_hold_all_ink(sheet):
    """Each box is tight, none overlaps another, and nothing dark lies outside them."""
    ink = np.array(sheet.render()[0].convert("L")) < 110
    assert ink.shape[::-1] == sheet.size
    for block in sheet.blocks:
        left, top, right, bottom = map(round, to_pixels(block.box, sheet.size))
        rows, columns = ink[top:bottom, left:right].nonzero()  # an overlap has been wiped already
        slack = [columns.min(), rows.min(), right - left - columns.max(), bottom - top - rows.max()]
        assert max(slack) <= 16, block
        ink[top:bottom, left:right] = False
    assert not ink.any()
