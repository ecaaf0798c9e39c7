"""The layout and the rules, against the papers' definitions written out token by token."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import RULES
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import block_starts, page_gate
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.positions import PerPage
from ucr.attention.ranges import key_ranges
from ucr.attention.rotary import Rotary
from ucr.errors import InputError
from ucr.model.config import DecoderConfig, ForkConfig
from ucr.model.decoder import Decoder

TEXT, IMAGE, PAGE, FORK, CHILD = range(5)


def sample(images, texts):
    prompt = [TEXT] + [token for count in images for token in [PAGE] + [IMAGE] * count] + [TEXT] * 4
    return prompt, prompt + [token for count in texts for token in [PAGE] + [TEXT] * count]


def lay_out(prompt, tokens):
    return PageTracker(prompt, IMAGE, PAGE).extend(tokens)


def page_numbers(prompt, tokens):
    last_image = max(t for t, token in enumerate(prompt) if token == IMAGE)
    return [tokens[: t + 1].count(PAGE) - prompt.count(PAGE) * (t > last_image) for t in range(len(tokens))]


pages = st.lists(st.tuples(st.integers(1, 25), st.integers(0, 15)), min_size=1, max_size=3)
rows = st.lists(pages.map(lambda sizes: sample(*zip(*sizes, strict=True))), min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("t", "page", "offset", "blocks"),
    [
        (0, 0, 0, range(0)),
        (1, 1, 0, range(0)),
        (127, 1, 126, range(0)),
        (128, 1, 127, range(1)),
        (274, 1, 273, range(5)),
        (275, 2, 0, range(5)),
        (383, 2, 108, range(8)),
        (384, 2, 109, range(8, 9)),
        (548, 2, 273, range(8, 14)),
        (549, 0, 1, range(14)),
        (552, 0, 4, range(14)),
        (553, 1, 274, range(9)),
        (853, 1, 574, range(9)),
        (854, 2, 274, range(8, 18)),
    ],
)
def test_two_base_pages_at_the_released_settings(t, page, offset, blocks):
    config, layout = AttentionConfig(rule="srswa"), lay_out(*sample([273, 273], [300, 5]))
    gate = page_gate(config, layout, block_starts(config, layout))
    assert (layout.page[t], layout.offset[t], range(gate.first[t], gate.end[t])) == (page, offset, blocks)


@given(rows, st.sampled_from(RULES), st.integers(1, 20))
def test_ranges_in_a_packed_row(row, rule, window):
    config = AttentionConfig(rule=rule, window=window, block_size=1)
    ranges, at = key_ranges(config, Layout.pack([lay_out(*x) for x in row])).tolist(), 0
    for prompt, tokens in row:
        reference = {"full": len(tokens), "rswa": len(prompt)}.get(rule, 0)
        for t in range(len(tokens)):
            wanted = [at + j for j in range(t + 1) if j < reference or t - j < window]
            assert [j for bounds in ranges[at + t] for j in range(*bounds)] == wanted
        at += len(tokens)


@given(rows, st.integers(1, 8), st.integers(0, 12), st.booleans())
def test_page_gate_in_a_packed_row(row, size, more, gated):
    config = AttentionConfig(rule="srswa", block_size=size, window=size + more, page_gate=gated)
    layout, at = Layout.pack([lay_out(*x) for x in row]), 0
    gate = page_gate(config, layout, block_starts(config, layout))
    for prompt, tokens in row:
        page = page_numbers(prompt, tokens)
        for t in range(len(tokens)):
            remote = range(0, t - config.window + 1, size)
            own = [
                b for b in remote if any((tokens[j], page[j]) == (IMAGE, page[t]) for j in range(b, b + size))
            ]
            found = gate.starts[gate.first[at + t] : gate.end[at + t]] - at
            assert found.tolist() == (own if own and gated else list(remote))
            assert (layout.page[at + t], layout.offset[at + t]) == (page[t], page[:t].count(page[t]))
        at += len(tokens)


@st.composite
def forked(draw):
    """A prompt, a layout branch over two pages, and a child's length for each <FORK>."""
    prompt, _ = sample(draw(st.tuples(st.integers(1, 12), st.integers(1, 12))), [])
    headers = st.lists(st.sampled_from([TEXT, TEXT, FORK]), max_size=10)
    trunk = [*prompt, PAGE, *draw(headers), PAGE, *draw(headers)]
    return prompt, trunk, [draw(st.integers(1, 12)) for _ in range(trunk.count(FORK))]


@given(st.lists(forked(), min_size=1, max_size=2), st.sampled_from(RULES), st.integers(2, 12))
def test_branches_in_a_packed_row(row, rule, window):
    config = AttentionConfig(rule=rule, window=window, block_size=2)
    sizes = dict.fromkeys(["hidden_size", "layers", "heads", "kv_heads", "head_dim", "mlp_size"], 2)
    tokens = {
        "image_token": IMAGE,
        "page_token": PAGE,
        "forks": ForkConfig(fork_token=FORK, child_token=CHILD),
    }
    decoder, layouts = Decoder(DecoderConfig(**sizes, **tokens, vocab_size=5, context=999)), []
    for prompt, trunk, lengths in row:
        children = [token for length in lengths for token in [CHILD] + [PAGE] * (length - 1)]  # no page turn
        layouts.append(decoder.lay_out(prompt, trunk[len(prompt) :] + children))
    layout, at = Layout.pack(layouts), 0
    ranges, gate = (
        key_ranges(config, layout).tolist(),
        page_gate(config, layout, block_starts(config, layout)),
    )

    for prompt, trunk, lengths in row:
        page, reference = page_numbers(prompt, trunk), {"full": 999, "rswa": len(prompt)}.get(rule, 0)
        # For each token: the last of the trunk that it has or inherits, and its place in its child, if any.
        forks = [t for t, token in enumerate(trunk) if token == FORK]
        places = [(t, -1) for t in range(len(trunk))]
        places += [(fork - 1, i) for fork, length in zip(forks, lengths, strict=True) for i in range(length)]
        for t, (last, own) in enumerate(places, start=at):
            wanted = [at + j for j in range(last + 1) if j < reference or last - j < window]
            wanted += [t - back for back in range(own, -1, -1) if rule == "full" or back < window]
            assert [j for bounds in ranges[t] for j in range(*bounds)] == wanted
            assert (layout.position[t], layout.page[t]) == (last + own + 1, page[last])
            assert layout.offset[t] == page[:last].count(page[last]) + own + 1
            blocks = [gate.starts[gate.first[x] : gate.end[x]].tolist() for x in (t, at + last)]
            assert blocks[0] == blocks[1] and all(at <= start <= at + last - window for start in blocks[0])
        at += len(places)


@given(
    st.lists(pages, min_size=1, max_size=2),
    st.sampled_from(["full", "rswa", "srswa"]),
    st.integers(1, 8),
    st.integers(0, 12),
    st.integers(0, 10),
)
def test_separate_pages_in_a_packed_row(row, rule, size, more, lookback):
    config, samples = (
        AttentionConfig(rule=rule, positions="per_page", block_size=size, window=size + more),
        [],
    )
    for sizes in row:
        prompt = [token for count, _ in sizes for token in [PAGE, TEXT, *[IMAGE] * count, TEXT, TEXT]]
        samples.append((prompt, prompt + [token for _, count in sizes for token in [PAGE] + [TEXT] * count]))
    layout = Layout.pack([PageTracker(p, IMAGE, PAGE, separate=True).extend(all) for p, all in samples])
    with patch("ucr.attention.ranges.LOOKBACK", lookback):
        ranges = key_ranges(config, layout).tolist()
    gate, at = page_gate(config, layout, block_starts(config, layout)), 0
    ungated = page_gate(config.replace(page_gate=False), layout, gate.starts)
    for prompt, tokens in samples:
        page = [
            tokens[: t + 1].count(PAGE) - prompt.count(PAGE) * (t >= len(prompt)) for t in range(len(tokens))
        ]
        for t in range(len(tokens)):
            own = [j for j in range(min(t + 1, len(prompt))) if page[j] == page[t]][1:] or [t]
            blocks, written = [], range(len(prompt), t + 1)
            if written:
                blocks = [b for b in own if b % size == 0 and tokens[b : b + size] == [IMAGE] * size]
            sieved = {b + i for b in blocks for i in range(size)} if rule == "srswa" else ()
            wanted = [j for j in own if j not in sieved]
            for j in written:
                in_window = t - j < config.window
                if (in_window or rule == "full") if page[j] == page[t] else (in_window and t - j < lookback):
                    wanted.append(j)
            assert [j - at for bounds in ranges[at + t] for j in range(*bounds)] == wanted
            assert (gate.starts[gate.first[at + t] : gate.end[at + t]] - at).tolist() == blocks
            whole_prompt = [*range(0, len(prompt) + 1 - size, size)] if written else []
            assert (gate.starts[ungated.first[at + t] : ungated.end[at + t]] - at).tolist() == whole_prompt
            assert layout.offset[at + t] == page[:t].count(page[t])
        at += len(tokens)


def test_a_late_page_keeps_the_distances_of_the_first():
    prompt, q, k = [PAGE, *[IMAGE] * 900], torch.randn(1, 1, 64), torch.randn(1, 1, 64)
    logits = []
    for pages_before in (0, 99_999):
        layout = PageTracker(prompt, IMAGE, PAGE, pages_before, separate=True).extend(prompt)
        rotary = Rotary.of(layout, PerPage(), 64, 1e5, torch.float32)
        logits.append(rotary(k.expand(901, 1, 64))[:, 0] @ rotary(q.expand(901, 1, 64))[-1, 0])
    torch.testing.assert_close(*logits, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "rswaa"}, "choose one of full, rswa, srswa, swa"),
        ({"positions": "2d"}, "choose one of absolute, page2d, per_page"),
        ({"rule": "swa", "positions": "per_page"}, "never see its page"),
    ],
)
def test_unknown_names_and_senseless_pairs_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        AttentionConfig(**settings)


def test_a_window_shorter_than_a_block_is_refused():
    with pytest.raises(InputError, match=r"attention\.window=16"):
        AttentionConfig(rule="srswa", window=16)
