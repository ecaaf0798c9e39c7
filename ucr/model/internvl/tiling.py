"""HPD-Parsing's tiling. Unlike stock InternVL's, it looks at a page's area before its shape."""

from dataclasses import dataclass

from PIL import Image

from ucr.bounds import PositiveInt
from ucr.errors import InputError
from ucr.model.config import ViewConfig
from ucr.model.unlimited.views import Grid, tiles

SHAPE_TOLERANCE = 0.2  # the most that a fitting grid's aspect ratio differs from the page's
SHORTLIST = 3


@dataclass(frozen=True, kw_only=True)
class Tiling:
    side: PositiveInt = 448
    min_tiles: PositiveInt = 1
    max_tiles: PositiveInt = 24  # with a thumbnail the grid may have one more, as in the released code
    thumbnail: bool = True

    def __post_init__(self) -> None:
        if self.min_tiles > self.max_tiles:
            raise InputError(f"at least {self.min_tiles} tiles and at most {self.max_tiles}; correct either")

    def grid(self, size: tuple[int, int]) -> Grid:
        """Choose the grid nearest in shape, among the three fitting grids nearest to the page's area."""
        width, height = size

        def shape_error(grid: Grid) -> float:
            return abs(width / height - grid[0] / grid[1])

        counts = range(self.min_tiles, self.max_tiles + self.thumbnail + 1)
        grids = [(c, count // c) for count in counts for c in range(1, count + 1) if count % c == 0]
        grids = [grid for grid in grids if shape_error(grid) <= SHAPE_TOLERANCE] or grids
        grids.sort(key=lambda grid: abs(width * height - self.side**2 * grid[0] * grid[1]))
        return min(grids[:SHORTLIST], key=shape_error)

    def count(self, size: tuple[int, int]) -> int:
        """Return the number of a page's tiles, including the thumbnail."""
        columns, rows = self.grid(size)
        return columns * rows + (self.thumbnail and columns * rows > 1)

    def tiles(self, image: Image.Image) -> list[Image.Image]:
        """Cut a page into tiles in row-major order, followed by the thumbnail if there is one."""
        views = tiles(image, self.grid(image.size), ViewConfig(tile_size=self.side))
        if len(views) < self.count(image.size):
            views.append(image.resize((self.side, self.side), Image.Resampling.BICUBIC))
        return views
