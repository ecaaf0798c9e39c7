"""Generated nano pages, for a run that is given no data."""

from dataclasses import replace
from pathlib import Path

from data_synth.synthesis import Recipe, synthesise
from train import ranks
from train.config import TrainConfig
from ucr.dataset.format import MANIFEST

PAGE_TOKENS = 575  # a little over what a prose page takes, with its image
EVAL_SEED = 10**6  # added to the run's, so that no training page is evaluated


def training_set(config: TrainConfig) -> Path:
    recipe = _short(config.seed, config.synthetic_pages)
    pages_a_row = max(1, config.trainer.row_tokens // PAGE_TOKENS)
    if config.synthetic_mix == "v1":
        recipe = replace(recipe, pages=max(recipe.pages, 20 * pages_a_row), single_share=0.9, max_pages=50)
    elif config.synthetic_mix == "long":
        recipe = replace(
            recipe, pages=2 * pages_a_row, single_share=0, min_pages=pages_a_row, max_pages=pages_a_row
        )
    mix = "" if config.synthetic_mix == "short" else f"-{config.synthetic_mix}"
    return _made(recipe, config.out / f"data-{recipe.pages}-{config.seed}{mix}")


def evaluation_set(config: TrainConfig) -> Path:
    pages = 3 * config.eval.samples
    return _made(_short(config.seed + EVAL_SEED, pages), config.out / f"eval-data-{pages}-{config.seed}")


def _short(seed: int, pages: int) -> Recipe:
    return Recipe(seed=seed, pages=pages, blank_share=0.02, single_share=0.5, min_pages=2, max_pages=3)


def _made(recipe: Recipe, folder: Path) -> Path:
    with ranks.together():
        if ranks.rank() == 0 and not (folder / MANIFEST).exists():
            synthesise(recipe, folder)
    return folder
