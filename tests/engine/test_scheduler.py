"""Batches, drafts and freed rows change nothing that is written."""

from dataclasses import replace
from random import Random

import pytest
from PIL import Image

from dictation import changed
from engine.prompts import CHILD, EOS, FORK, PAGE, PLAIN, chatty, decoded, features, output, request
from support import RULES
from ucr.attention import keys
from ucr.attention.cache import Cache
from ucr.engine.options import Decoding
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.errors import InputError
from ucr_kernels import native

SIZES = (21, 30, 18)
GUARDED = Decoding(draft="none", no_repeat=3, no_repeat_window=40)
every_mode = pytest.mark.parametrize(("rule", "forks"), [(r, f) for r in RULES for f in (False, True)])


def watched(model, sizes, watch):
    """Decode, and show `watch` the generation after each step but the last."""
    engine = Engine(model, PLAIN)
    generation = engine.add(request(sizes))
    while engine.step() and not generation.is_done:
        watch(generation)
    return generation


@every_mode
def test_each_branch_has_the_tokens_of_a_dense_pass_over_it_alone(rule, forks):
    model = chatty(rule, forks)
    done, decoder = decoded(model, SIZES), model.decoder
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
def test_verified_drafts_give_the_greedy_tokens_and_the_same_overruling(rule, forks):
    model, rng = chatty(rule, forks), Random(0)
    plain = decoded(model, SIZES, GUARDED)
    assert {x.rule for page in plain.pages for x in page.forced} >= {"no_repeat"}

    def mostly_right(branch):
        truth = [plain.trunk, *plain.children][branch.number]
        ahead = [*truth.tokens[len(branch.tokens) :], *[PAGE] * 3][:14]
        return [rng.choice([9, PAGE, FORK, EOS]) if rng.random() < 0.1 else token for token in ahead]

    drafted = decoded(model, SIZES, GUARDED, drafter=mostly_right)
    assert output(drafted) == output(plain)
    assert drafted.steps < plain.steps / 3


@pytest.mark.slow
@pytest.mark.parametrize("draft", ["mtp", "text"])
@pytest.mark.parametrize("rule", RULES)
def test_the_real_drafters_change_nothing(monkeypatch, rule, draft):
    model = chatty(rule, forks=True, depth=2)
    changed(model, {"mtp": replace(model.config.decoder.mtp, gate=0)})
    plain, fed = decoded(model, SIZES, GUARDED), []
    engine = Engine(model, replace(GUARDED, draft=draft))
    feed = engine._feed
    monkeypatch.setattr(engine, "_feed", lambda feeds: fed.extend(feeds) or feed(feeds))
    (drafted,) = engine.generate([request(SIZES, texts=lambda page: plain.pages[page].raw)])
    assert output(drafted) == output(plain)
    assert max(len(x.tokens) for x in fed) >= 5


@pytest.mark.slow
@every_mode
def test_a_batch_equals_one_at_a_time(rule, forks):
    model = chatty(rule, forks)
    documents = [SIZES, (25,), (40, 17), (19,)]
    alone = [output(decoded(model, sizes, seed=n)) for n, sizes in enumerate(documents)]
    engine = Engine(model, Decoding(draft="none", batch=3, branches=4))
    batch = engine.generate(request(sizes, seed=n) for n, sizes in enumerate(documents))
    assert [*map(output, batch)] == alone


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize(("room", "together"), [(0.5, 1), (2.5, 2)])
def test_a_batch_stays_within_its_memory(monkeypatch, rule, forks, room, together):
    model, seen, warned = chatty(rule, forks), [], []
    monkeypatch.setattr("ucr.engine.scheduler.log.warning", warned.append)
    budget = room * Engine(model, PLAIN).add(request(SIZES)).most_bytes()
    engine = Engine(model, replace(PLAIN, memory_gb=budget / 1e9))
    batch = [engine.add(request(SIZES, seed=seed)) for seed in range(3)]
    while engine.step():
        seen.append(len(engine.running))
    assert (max(seen), len(warned)) == (together, room < 1)
    assert all(x.peak_bytes <= x.most_bytes() for x in batch)


@pytest.mark.slow
@pytest.mark.parametrize("forks", [False, True])
def test_srswa_frees_rows_and_writes_what_it_would_with_all_of_them(monkeypatch, forks):
    model, sizes, held = chatty("srswa", forks), (200,) * 6, []
    freed = watched(model, sizes, lambda x: held.append((x.cache.rows, x.cache.nbytes)))
    monkeypatch.setattr(Cache, "_release", lambda _: None)
    assert output(decoded(model, sizes)) == output(freed)
    assert held[0][0] > 6 * 200
    assert held[-1][0] < 2.3 * 200  # a page's rows go at the first new block after it
    assert held[-1][1] < 0.55 * held[0][1]


def test_without_the_page_gate_nothing_is_freed():
    held = []
    watched(
        chatty("srswa", page_gate=False), SIZES, lambda x: held.append(x.cache.rows - x.cache.trunk.length)
    )
    assert min(held) >= 0


def test_an_srswa_step_reads_a_window_and_k_blocks_and_scores_only_its_page(monkeypatch):
    model, reads, scored = chatty("srswa"), [], []
    attention, sieve = keys.cached_attention, native.sieve

    def spy(q, k, v, step, layer, blocks, backend):
        if len(q) == 1:
            count = int(step.bounds.diff().clamp(min=0).sum()) + 4 * int((blocks.rows >= 0).sum())
            reads.append((count, scored[-1]))
        return attention(q, k, v, step, layer, blocks, backend=backend)

    def count_candidates(queries, keys, settings, step, offers, layer):
        scored.append(int(offers.candidates.diff().sum()) // 4)
        return sieve(queries, keys, settings, step, offers, layer)

    monkeypatch.setattr(keys, "cached_attention", spy)
    monkeypatch.setattr(native, "sieve", count_candidates)
    done = decoded(model, (60,) * 8)
    in_pages = reads[3 * (done.trunk.tokens.index(PAGE) + 1) :]
    assert max(count for count, _ in in_pages) == 10 + 5 * 4
    assert max(scored for _, scored in in_pages) == 60 // 4 + 1


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["full", "srswa"])
def test_a_batch_with_forks_and_drafts_through_the_triton_kernels(rule, triton_device):
    model = chatty(rule, forks=True, depth=1).to(triton_device)
    changed(model, {"mtp": replace(model.config.decoder.mtp, gate=0)}, max_page_tokens=8)
    del model.decoder.layers[1:]  # the interpreter is slow

    def batch(backend):
        model.decoder.backend = backend
        both = Engine(model, Decoding(draft="mtp")).generate(request((17,), seed=seed) for seed in (0, 1))
        assert any(x.children for x in both)
        return [*map(output, both)]

    assert batch("triton") == batch("reference")


def test_a_sample_follows_its_own_seed_whatever_the_batch_and_the_drafts():
    model = chatty("rswa", forks=True)

    def sampled(seed, temperature=1.0, **fields):
        return replace(request((21,), temperature=temperature, **fields), seed=seed)

    def outputs(*requests):
        return [*map(output, Engine(model, PLAIN).generate(requests))]

    other, same, cold, greedy = outputs(sampled(1), sampled(0), sampled(0, 1e-6), sampled(0, 0))
    assert outputs(sampled(0)) == outputs(sampled(0, drafter=lambda _: [9, 9])) == [same]
    assert other != same != greedy == cold


def test_an_aborted_or_failed_request_harms_no_other():
    def unreadable():
        raise InputError("page 1 is damaged")

    model = chatty("srswa", forks=True)
    engine = Engine(model, PLAIN)
    left, kept = engine.add(request(SIZES, seed=1)), engine.add(request(SIZES))
    failed = engine.add(replace(request(SIZES), features=None, images=[unreadable]))
    never_begun = engine.add(request(SIZES))
    engine.abort(never_begun)
    while not left.pages:
        engine.step()
    engine.abort(left)
    while not engine.is_idle:
        assert left not in engine.step()
    assert output(kept) == output(decoded(model, SIZES))
    assert (left.is_done, hasattr(left, "cache"), never_begun.pages) == (True, False, [])
    assert len(left.pages) < len(SIZES) and "damaged" in str(failed.error)


def test_a_step_encodes_one_page_and_a_request_may_lower_the_cap():
    model, rendered = chatty("srswa"), []
    pages = [lambda: rendered.append(1) or Image.new("RGB", (256, 256))] * 2
    engine = Engine(model, PLAIN)
    capped = engine.add(
        Request(prompt=model.prompt([(256, 256)] * 2), pages=2, images=pages, max_page_tokens=3)
    )
    counts = [len(rendered)]
    while engine.step():
        counts.append(len(rendered))
    assert counts[:4] == [0, 1, 2, 2] and capped.tokens <= 3 * 4 and model.config.max_page_tokens == 70


@pytest.mark.parametrize(
    ("options", "message"),
    [({"draft": "mtp"}, "no P-MTP"), ({"batch": 0}, "batch"), ({"draft": "x"}, "draft")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        Engine(chatty("full"), Decoding(**options))
