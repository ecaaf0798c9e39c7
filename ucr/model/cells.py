"""Where on its page each image token stands."""

from typing import Literal, NamedTuple

ViewName = Literal["tiles", "global view"]
Area = tuple[float, float, float, float]  # left, top, right and bottom, where the page is (0, 0, 1, 1)
WHOLE_PAGE: Area = (0, 0, 1, 1)


class Cell(NamedTuple):
    """The pixels from which a token's features start. A cell of padding lies outside the page."""

    view: ViewName
    area: Area
    has_pixels: bool = True  # A row's end or a separator has none, and is given a place beside its view.


def cell_area(area: Area, columns: int, rows: int, column: int, row: int) -> Area:
    """Of a grid that covers `area`, and goes on beyond it."""
    left, top, right, bottom = area
    width, height = (right - left) / columns, (bottom - top) / rows
    return left + column * width, top + row * height, left + (column + 1) * width, top + (row + 1) * height


def tile_by_tile(view: ViewName, columns: int, rows: int, side: int) -> list[Cell]:
    """Of a page that is stretched over a grid of tiles, each with `side` x `side` tokens. Both go by rows."""
    tiles = [cell_area(WHOLE_PAGE, columns, rows, x, y) for y in range(rows) for x in range(columns)]
    return [
        Cell(view, cell_area(tile, side, side, x, y))
        for tile in tiles
        for y in range(side)
        for x in range(side)
    ]


def row_by_row(view: ViewName, area: Area, columns: int, rows: int) -> list[Cell]:
    """Of a grid of tokens that has one more at the end of each row."""
    return [
        Cell(view, cell_area(area, columns, rows, x, y), has_pixels=x < columns)
        for y in range(rows)
        for x in range(columns + 1)
    ]
