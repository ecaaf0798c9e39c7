"""The area of the page that each image token covers."""

from typing import Literal, NamedTuple

ViewName = Literal["tiles", "global view"]
Area = tuple[float, float, float, float]  # left, top, right and bottom, where the page is (0, 0, 1, 1)
WHOLE_PAGE: Area = (0, 0, 1, 1)


class Cell(NamedTuple):
    """The area of the page that one image token covers. A cell of padding lies outside the page."""

    view: ViewName
    area: Area
    has_pixels: bool = True  # A row's end or a separator has none, and is given a place beside its view.


def cell_area(area: Area, columns: int, rows: int, column: int, row: int) -> Area:
    """Return the area of one cell of a grid that covers `area`. The cell may lie beyond the grid's edge."""
    left, top, right, bottom = area
    width, height = (right - left) / columns, (bottom - top) / rows
    return left + column * width, top + row * height, left + (column + 1) * width, top + (row + 1) * height


def tile_by_tile(view: ViewName, columns: int, rows: int, side: int) -> list[Cell]:
    """Return the cells of a page that is stretched over a grid of tiles of `side` x `side` tokens.

    Both the tiles and their tokens are in row-major order.
    """
    tiles = [cell_area(WHOLE_PAGE, columns, rows, x, y) for y in range(rows) for x in range(columns)]
    return [
        Cell(view, cell_area(tile, side, side, x, y))
        for tile in tiles
        for y in range(side)
        for x in range(side)
    ]


def row_by_row(view: ViewName, area: Area, columns: int, rows: int) -> list[Cell]:
    """Return the cells of a grid of tokens that has an extra token at the end of each row."""
    return [
        Cell(view, cell_area(area, columns, rows, x, y), has_pixels=x < columns)
        for y in range(rows)
        for x in range(columns + 1)
    ]
