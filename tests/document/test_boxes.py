import pytest
from PIL import Image

from ucr.document.boxes import turn_box


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, -90])
def test_a_box_turns_as_the_ink_in_it_does(degrees):
    box, page = (100, 200, 450, 260), Image.new("1", (1000, 1000))
    page.paste(1, box)
    assert turn_box(box, degrees) == page.rotate(degrees).getbbox()
    assert turn_box(turn_box(box, degrees), -degrees) == box


def test_only_quarter_turns_keep_a_box_a_box():
    with pytest.raises(ValueError, match="multiple of 90"):
        turn_box((0, 0, 1, 1), 45)
