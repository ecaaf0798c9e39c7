"""Joining single pages into samples, as Unlimited-OCR did. Page markers come later, with the target."""

from random import Random


def join_pages(
    pages: int, single_share: float, min_pages: int, max_pages: int, rng: Random
) -> list[list[int]]:
    """Deal out the page indices, each once. A share of the samples has one page; the last may be short."""
    order = rng.sample(range(pages), pages)
    samples, start = [], 0
    while start < pages:
        length = 1 if rng.random() < single_share else rng.randint(min_pages, max_pages)
        samples.append(order[start : start + length])
        start += length
    return samples
