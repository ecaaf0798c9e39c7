"""Seeded charts and drawings. They hold no text, so a figure's label is empty and true."""

from itertools import accumulate
from random import Random

from PIL import Image, ImageDraw

COLOURS = ("#1f5fa8", "#d1495b", "#2a9d8f", "#e9a23b", "#6d597a", "#555555", "#8ab17d")


def draw_figure(width: int, height: int, seed: float) -> Image.Image:
    rng, picture = Random(seed), Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(picture)
    rng.choice((_bars, _curves, _scatter, _shapes))(pen, width, height, rng)
    pen.rectangle((0, 0, width - 1, height - 1), outline="black")
    return picture


def _bars(pen: ImageDraw.ImageDraw, width: int, height: int, rng: Random) -> None:
    count, colours = rng.randint(3, 12), rng.sample(COLOURS, rng.randint(1, 3))
    for index in range(count):
        left, right = (width * (index + offset) / (count + 1) for offset in (0.65, 1.35))
        pen.rectangle((left, height * rng.uniform(0.1, 0.85), right, height), colours[index % len(colours)])


def _curves(pen: ImageDraw.ImageDraw, width: int, height: int, rng: Random) -> None:
    for colour in rng.sample(COLOURS, rng.randint(1, 4)):
        walk = accumulate((rng.gauss(0, 0.04) for _ in range(30)), initial=rng.uniform(0.25, 0.75))
        pen.line([(width * i / 30, height * y) for i, y in enumerate(walk)], colour, 1 + width // 300)


def _scatter(pen: ImageDraw.ImageDraw, width: int, height: int, rng: Random) -> None:
    for colour in rng.sample(COLOURS, rng.randint(1, 3)):
        x, y = rng.uniform(0.25, 0.75), rng.uniform(0.25, 0.75)
        for _ in range(rng.randint(15, 80)):
            pen.circle((width * rng.gauss(x, 0.12), height * rng.gauss(y, 0.12)), 1 + width // 200, colour)


def _shapes(pen: ImageDraw.ImageDraw, width: int, height: int, rng: Random) -> None:
    for _ in range(rng.randint(3, 9)):
        circle = (width * rng.random(), height * rng.random(), min(width, height) * rng.uniform(0.1, 0.4))
        pen.regular_polygon(circle, rng.choice((3, 4, 6, 40)), rng.uniform(0, 90), rng.choice(COLOURS))
