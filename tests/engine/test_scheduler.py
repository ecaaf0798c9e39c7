"""Batches, drafts and freed rows change nothing that is written."""

from dataclasses import replace
from random import Random

import pytest
import torch

from dictation import changed
from engine.prompts import CHILD, EOS, FORK, PAGE, PLAIN, chatty, decoded, features, generation, output
from support import RULES
from ucr.attention import keys
from ucr.attention.cache import Cache
from ucr.attention.sieve import Router
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine
from ucr.errors import InputError

SIZES = (21, 30, 18)
GUARDED = Decoding(draft="none", no_repeat=3, no_repeat_window=40)
every_mode = pytest.mark.parametrize(("rule", "forks"), [(r, f) for r in RULES for f in (False, True)])


@every_mode
def test_each_branch_has_the_tokens_of_a_dense_pass_over_it_alone(rule, forks):
    model = chatty(rule, forks)
    done, decoder = decoded(generation(model, SIZES)), model.decoder
    decoder.backend = "reference"
    trunk = done.trunk.tokens
    cuts = [at for at, token in enumerate(trunk) if token == FORK and forks]
    assert len(done.pages) == 3
    assert len(done.children) == len(cuts) >= 3 * forks

    def check(branch, before):
        ids = done.prompt + before + branch.tokens
        logits = decoder.score(ids, prompt_length=len(done.prompt), image_features=features(sum(SIZES)))
        best = logits[len(done.prompt + before) - 1 : -1].argmax(-1).tolist()
        wanted = {x.at: x.wanted for x in branch.guard.overruled}
        assert best == [wanted.get(at, token) for at, token in enumerate(branch.tokens)]

    check(done.trunk, [])
    if rule == "full":  # a plain causal sequence, with no word of forks
        changed(model, {"forks": None})
    for number, (cut, child) in enumerate(zip(cuts, done.children, strict=True)):
        check(
            child, [*trunk[:cut], CHILD] if rule == "full" else [*trunk[: cut + 1], *[CHILD] * (number + 1)]
        )


@every_mode
def test_verified_drafts_give_the_greedy_tokens_and_the_same_overruling(monkeypatch, rule, forks):
    model, rng = chatty(rule, forks), Random(0)
    plain, drafted = decoded(generation(model, SIZES, GUARDED)), generation(model, SIZES, GUARDED)
    assert {x.rule for page in plain.pages for x in page.forced} >= {"no_repeat"}

    def mostly_right(engine, scheduled):
        truth = dict(zip([drafted.trunk, *drafted.children], [plain.trunk, *plain.children], strict=False))
        ahead = [[*truth[b].tokens[len(b.tokens) :], *[PAGE] * 3][:14] for _, b in scheduled]
        drafts = [[rng.choice([9, PAGE, FORK, EOS]) if rng.random() < 0.1 else t for t in x] for x in ahead]
        return [None] * len(drafts), [g.usable(b, x) for (g, b), x in zip(scheduled, drafts, strict=True)]

    monkeypatch.setattr(Engine, "_draft", mostly_right)
    assert output(decoded(drafted)) == output(plain)
    assert drafted.steps < plain.steps / 3


@pytest.mark.slow
@pytest.mark.parametrize("draft", ["mtp", "text"])
@pytest.mark.parametrize("rule", RULES)
def test_the_real_drafters_change_nothing(monkeypatch, rule, draft):
    model = chatty(rule, forks=True, depth=2)
    changed(model, {"mtp": replace(model.config.decoder.mtp, gate=0)})
    plain, fed = decoded(generation(model, SIZES, GUARDED)), []
    drafted = generation(model, SIZES, replace(GUARDED, draft=draft))
    drafted.texts = lambda page: plain.pages[page].raw
    feed = model.decoder.feed
    monkeypatch.setattr(model.decoder, "feed", lambda f, x=None: fed.extend(f * (x is None)) or feed(f, x))
    assert output(decoded(drafted)) == output(plain)
    assert max(len(x.tokens) for x in fed) >= 5


@pytest.mark.slow
@every_mode
def test_a_batch_equals_one_at_a_time(rule, forks):
    model = chatty(rule, forks)
    documents = [SIZES, (25,), (40, 17), (19,)]
    alone = [output(decoded(generation(model, sizes, seed=n))) for n, sizes in enumerate(documents)]
    batch = [generation(model, sizes, seed=n) for n, sizes in enumerate(documents)]
    Engine(model, Decoding(draft="none", batch=3, branches=4)).decode(batch)
    assert [*map(output, batch)] == alone


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize(("room", "together"), [(0.5, 1), (2.5, 2)])
def test_a_batch_stays_within_its_memory(monkeypatch, rule, forks, room, together):
    model, seen, warned = chatty(rule, forks), [], []
    monkeypatch.setattr("ucr.engine.scheduler.log.warning", warned.append)
    batch = [generation(model, SIZES, seed=seed) for seed in range(3)]
    budget, step = room * batch[0].most_bytes(), Engine._step
    monkeypatch.setattr(
        Engine, "_step", lambda engine, running: seen.append(running) or step(engine, running)
    )
    Engine(model, replace(PLAIN, memory_gb=budget / 1e9)).decode(batch)
    assert (max(map(len, seen)), len(warned)) == (together, room < 1)
    assert all(x.peak_bytes <= x.most_bytes() for x in batch)


@pytest.mark.slow
@pytest.mark.parametrize("forks", [False, True])
def test_srswa_frees_rows_and_writes_what_it_would_with_all_of_them(monkeypatch, forks):
    model, sizes, held = chatty("srswa", forks), (200,) * 6, []
    freed = generation(model, sizes)
    freed.on_step = lambda x: x.is_done or held.append((x.cache.rows, x.cache.nbytes))
    decoded(freed)
    monkeypatch.setattr(Cache, "_release", lambda _: None)
    assert output(decoded(generation(model, sizes))) == output(freed)
    assert held[0][0] > 6 * 200
    assert held[-1][0] < 2.3 * 200  # a page's rows go at the first new block after it
    assert held[-1][1] < 0.55 * held[0][1]


def test_without_the_page_gate_nothing_is_freed():
    held, running = [], generation(chatty("srswa", page_gate=False), SIZES)
    running.on_step = lambda x: x.is_done or held.append(x.cache.rows - x.cache.trunk.length)
    decoded(running)
    assert min(held) >= 0


def test_an_srswa_step_reads_a_window_and_k_blocks_and_scores_only_its_page(monkeypatch):
    model, reads, scored = chatty("srswa"), [], []
    attention, select = keys.cached_attention, Router.select

    def spy(q, k, v, step, layer, blocks, backend):
        if len(q) == 1:
            count = int(step.bounds.diff().clamp(min=0).sum()) + 4 * int((blocks.rows >= 0).sum())
            reads.append((count, scored[-1]))
        return attention(q, k, v, step, layer, blocks, backend=backend)

    def count_candidates(router, queries, summaries, candidates):
        scored.append(int((candidates.starts >= 0).sum()))
        assert len(summaries) <= scored[-1] + keys.CANDIDATES
        return select(router, queries, summaries, candidates)

    monkeypatch.setattr(keys, "cached_attention", spy)
    monkeypatch.setattr(Router, "select", count_candidates)
    done = decoded(generation(model, (60,) * 8))
    in_pages = reads[3 * (done.trunk.tokens.index(PAGE) + 1) :]
    assert max(count for count, _ in in_pages) == 10 + 5 * 4
    assert max(scored for _, scored in in_pages) == 60 // 4 + 1


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["full", "srswa"])
def test_a_batch_with_forks_and_drafts_through_the_triton_kernels(rule):
    pytest.importorskip("triton")
    model = chatty(rule, forks=True, depth=1).to("cuda" if torch.cuda.is_available() else "cpu")
    changed(model, {"mtp": replace(model.config.decoder.mtp, gate=0)}, max_page_tokens=8)
    del model.decoder.layers[1:]  # the interpreter is slow

    def batch(backend):
        model.decoder.backend, both = backend, [generation(model, (17,), seed=seed) for seed in (0, 1)]
        Engine(model, Decoding(draft="mtp")).decode(both)
        assert any(x.children for x in both)
        return [*map(output, both)]

    assert batch("triton") == batch("reference")


def test_sampling_follows_the_seed_and_the_temperature():
    model = chatty("rswa", forks=True)

    def sample(seed, temperature=1.0):
        x, generator = generation(model, (21,)), torch.Generator().manual_seed(seed)
        Engine(model, PLAIN, temperature=temperature, generator=generator).decode([x])
        return output(x)

    assert sample(0) == sample(0) != sample(1)
    assert sample(0, 1e-6) == sample(0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"draft": "mtp"}, "no P-MTP"), ({"batch": 0}, "batch"), ({"draft": "x"}, "draft")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        Engine(chatty("full"), Decoding(**options))
