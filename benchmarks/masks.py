"""Draw docs/attention/masks.png: what each query reads under each rule, on a document of three small pages.

    python benchmarks/masks.py

Nothing here knows a rule. The pictures are the outputs of attention as training runs it, for one-hot values.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.keys import Route, RowKeys
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.shards import Shards
from ucr.attention.sieve import Router
from ucr.store.files import replace_file

TEXT, IMAGE, PAGE = range(3)
PAGES, IMAGE_TOKENS, TEXT_TOKENS, HEADER = 3, 15, 19, 4
PROMPT = [TEXT, *[PAGE, *[IMAGE] * IMAGE_TOKENS] * PAGES, TEXT, TEXT, TEXT]
SMALL = AttentionConfig(window=8, block_size=4, top_k=2, router_dim=8, scale=1.0)
COLOURS = ListedColormap(["white", "#1f77b4", "#ff7f0e"])  # hidden, in a range, selected by the sieve

Parts = dict[str, int]  # the length of each stretch of the row


def serial() -> tuple[Layout, Parts]:
    output = [PAGE, *[TEXT] * TEXT_TOKENS] * PAGES
    parts = {f"text {page + 1}": 1 + TEXT_TOKENS for page in range(PAGES)}
    return PageTracker(PROMPT, IMAGE, PAGE).extend([*PROMPT, *output]), parts


def forked() -> tuple[Layout, Parts]:
    """Lay out a forked output of one block a page: its header in the layout branch, its text in a child."""
    trunk, children = PageTracker(PROMPT, IMAGE, PAGE), list[PageTracker]()
    places = [trunk.advance(token) for token in PROMPT]
    trunk_length, child_length = PAGES * (HEADER + 2), TEXT_TOKENS - HEADER - 1
    for page in range(PAGES):
        places += [trunk.advance(token) for token in (PAGE, *[TEXT] * HEADER)]
        children.append(trunk.child(len(PROMPT) + trunk_length + page * child_length))
        places.append(trunk.advance(TEXT))  # <FORK>
    places += [child.advance(TEXT) for child in children for _ in range(child_length)]
    return Layout.of(places), {"layout": trunk_length} | {
        f"child {n + 1}": child_length for n in range(PAGES)
    }


@torch.no_grad()
def visible(config: AttentionConfig, layout: Layout) -> Tensor:
    """Return what each query reads [T, T], as indices into COLOURS. The router is random."""
    keys, values = RowKeys(config, layout, Shards.of(len(layout), None), "reference"), torch.eye(len(layout))
    zeros = torch.zeros_like(values)[:, None]
    routes: list[Route | None] = [None]
    if config.visibility.selects:
        routes.append(Route(Router(1, config, 0), *torch.randn(2, len(layout), config.router_dim)))
    read = [keys.attend(0, zeros, zeros, values[:, None], route)[:, 0] > 0 for route in routes]
    return torch.where(read[0], 1, 2 * read[-1])


def draw(axes: Axes, title: str, config: AttentionConfig, layout: Layout, output: Parts) -> None:
    parts = {"": 1} | {f"image {page + 1}": 1 + IMAGE_TOKENS for page in range(PAGES)} | {" ": 3} | output
    lengths = torch.tensor(list(parts.values()))
    ends = lengths.cumsum(0) - 0.5
    axes.imshow(visible(config, layout), cmap=COLOURS, vmin=0, vmax=2, interpolation="nearest")
    axes.set_title(title, fontsize=11)
    axes.set_xticks(ends - lengths / 2, parts, fontsize=8, rotation=45)
    axes.set_yticks(ends - lengths / 2, parts, fontsize=8)
    axes.tick_params(length=0)
    for end in ends[:-1].tolist():
        axes.axhline(end, color="0.75", linewidth=0.4)
        axes.axvline(end, color="0.75", linewidth=0.4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, nargs="?", default=Path("docs/attention/masks.png"))
    out = parser.parse_args().out
    torch.manual_seed(0)
    panels = {
        "full": (SMALL, *serial()),
        "swa": (replace(SMALL, rule="swa"), *serial()),
        "rswa": (replace(SMALL, rule="rswa"), *serial()),
        "srswa": (replace(SMALL, rule="srswa"), *serial()),
        "srswa, page_gate=false": (replace(SMALL, rule="srswa", page_gate=False), *serial()),
        "rswa, with forks": (replace(SMALL, rule="rswa"), *forked()),
    }
    figure = Figure(figsize=(11, 7.6), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        draw(axes, title, *panel)
    with replace_file(out) as path:
        figure.savefig(path, format="png", dpi=110)


if __name__ == "__main__":
    main()
