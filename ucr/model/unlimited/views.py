"""A page becomes one global view and, in gundam mode, a grid of tiles."""

from PIL import Image, ImageOps

from ucr.model.cells import Area
from ucr.model.config import ViewConfig

COMPRESSION = 4  # SAM patches to a visual token, along each side
PATCH_SIZE = 16  # as released

Grid = tuple[int, int]  # columns and rows of tiles; (0, 0) for none


def tile_grid(size: tuple[int, int], config: ViewConfig, pages_in_prompt: int) -> Grid:
    """Return the grid of tiles whose aspect ratio is nearest to the page's, or (0, 0) if it is not tiled."""
    width, height = size
    gundam = config.mode == "gundam" or (config.mode == "auto" and pages_in_prompt == 1)
    best, best_error = (0, 0), float("inf")
    if not gundam or max(size) <= config.tile_size:
        return best
    for tiles in range(2, config.max_tiles + 1):
        for columns in (columns for columns in range(1, tiles + 1) if tiles % columns == 0):
            error = abs(width / height - columns / (tiles // columns))
            # On a tie the larger grid wins, if the page has pixels enough to fill half of it.
            if error < best_error or (
                error == best_error and width * height > config.tile_size**2 * tiles / 2
            ):
                best, best_error = (columns, tiles // columns), error
    return best


def global_side(config: ViewConfig) -> int:
    """Return the global view's side in pixels.

    As released it is 1,024, but 512 in tiny mode, 640 in small mode and 1,280 in large mode.
    """
    sides = {"tiny": config.global_size // 2, "small": config.tile_size, "large": 2 * config.tile_size}
    return sides.get(config.mode, config.global_size)


def global_view(image: Image.Image, config: ViewConfig, *, stretch: bool = False) -> Image.Image:
    """Resize a page to the square global view, by padding or stretching."""
    size = global_side(config)
    if stretch:
        return image.resize((size, size), Image.Resampling.BICUBIC)
    if max(image.size) >= 2 * size * min(image.size):  # so thin that the short side would round to nothing
        image = image.resize((size, 1) if image.width > image.height else (1, size))
    return ImageOps.pad(image, (size, size), Image.Resampling.BICUBIC, color=(127, 127, 127))


def padded_area(size: tuple[int, int], config: ViewConfig) -> Area:
    """Return the area that a padded global view covers, with the page centred to a whole pixel."""
    side = global_side(config)
    width, height = (max(round(x / max(size) * side), 1) for x in size)
    left, top = round((side - width) / 2), round((side - height) / 2)
    return -left / width, -top / height, (side - left) / width, (side - top) / height


def tiles(image: Image.Image, grid: Grid, config: ViewConfig) -> list[Image.Image]:
    (columns, rows), side = grid, config.tile_size
    stretched = image.resize((columns * side, rows * side), Image.Resampling.BICUBIC)
    corners = [(column * side, row * side) for row in range(rows) for column in range(columns)]
    return [stretched.crop((x, y, x + side, y + side)) for x, y in corners]
