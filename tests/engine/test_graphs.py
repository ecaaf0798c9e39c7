"""Decoding on a GPU: its budgets, and steps that are recorded once and replayed on new contents."""

import logging
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model

from benchmarks import launches, pretend_gpu
from benchmarks.pretend_graphs import with_graphs
from engine.prompts import CHILD, EOS, FORK, PAGE, output, request
from pretend import on_pretend_gpu
from support import random_hpd
from ucr.attention.plan import bucket
from ucr.engine.graphs import EAGER_CALLS, Graphs
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine

MTP = Decoding(draft="mtp", max_forks=2)


def forking_model(rule, tokens):
    """Tiny, as the interpreter is slow. It has no hooks, which would rule out graphs."""
    nano = random_hpd(rule, depth=1, window=6, block_size=2, top_k=2, router_dim=8)
    config = nano.config.decoder
    moe = replace(config.moe, experts=3, experts_per_token=2, expert_size=16, dense_layers=0)
    config = replace(config, layers=1, hidden_size=32, heads=2, kv_heads=1, head_dim=16, moe=moe)
    config = replace(config, mtp=replace(config.mtp, gate=0))
    model = type(nano)(replace(nano.config, decoder=config, max_page_tokens=tokens), nano.tokenizer, None)
    attention, head = model.decoder.layers[0].self_attn, model.decoder.lm_head.weight.data
    attention.o_proj.weight.data *= 15  # so that reading a wrong key changes tokens
    head[FORK] *= 3
    head[[EOS, PAGE, CHILD]] = 0
    return model.eval()


def decode_three(model, decoding):
    """They start together, and reach their caps in different steps."""
    engine = Engine(model, decoding)
    cap = model.config.max_page_tokens
    requests = [request((2 + n,), seed=n, max_page_tokens=cap - n) for n in range(3)]
    return engine, engine.generate(replace(x, features=x.features[:, :32]) for x in requests)


def check_replays(device, rule, tokens):
    model = forking_model(rule, tokens)
    _, expected = decode_three(model, replace(MTP, draft="none"))
    engine, found = decode_three(model.to(device), MTP)
    assert [*map(output, found)] == [*map(output, expected)], [*map(output, found)]
    assert any(x.children for x in found), "nothing forked"
    assert engine.graphs.is_on, "a replay differed from the eager step"
    checked = [key for key, graph in engine.graphs._graphs.items() if graph.is_checked]
    assert {key[0] == "draft" for key in checked} == {True, False}, checked
    assert engine.graphs.replays > len(checked), "every replay was a first one"


@on_pretend_gpu
def test_replayed_steps_with_forks_and_drafts_write_the_tokens_of_the_cpu(device):
    with (
        with_graphs(device),
        patch("ucr_kernels.triton_step.MAX_SPLITS", 1),
        patch("ucr.engine.graphs.EAGER_CALLS", 1),
    ):
        check_replays(device, "srswa", tokens=5)


@pytest.mark.cuda
@pytest.mark.parametrize("rule", ["full", "rswa", "srswa"])
def test_cuda_graphs_write_the_tokens_of_the_cpu(rule):
    check_replays("cuda", rule, tokens=60)


def warnings_of(device, function):
    """Call it through graphs on changing inputs, and check every result."""
    with with_graphs(device), patch.object(logging.getLogger("ucr.engine.graphs"), "warning") as warning:
        graphs = Graphs(device)
        for value in map(float, range(1, EAGER_CALLS + 3)):
            x = torch.full((2,), value, device=device)
            (found,) = graphs.call("key", lambda x, value=value: [function(x, value)], x)
            assert found.tolist() == function(x, value).tolist(), value
    return [call.args[0] for call in warning.call_args_list]


@on_pretend_gpu
def test_a_step_that_cannot_be_replayed_costs_only_speed(device):
    assert not warnings_of(device, lambda x, _: x * x)
    (baked_in,) = warnings_of(device, lambda x, value: x * value)
    assert "differed from the eager one" in baked_in, baked_in
    (waiting,) = warnings_of(device, lambda x, _: x * x[0].item())
    assert "could not be recorded" in waiting, waiting


@on_pretend_gpu
def test_lora_is_recorded_and_hooks_are_not(device):
    model = forking_model("srswa", 5)
    inject_adapter_in_model(LoraConfig(target_modules=["v_proj", "up_proj"]), model.decoder)
    with with_graphs(device):
        assert Engine(model.to(device)).graphs.is_on
        assert not Engine(model, Decoding(graphs=False)).graphs.is_on
        model.decoder.layers[0].mlp.experts.register_forward_hook(lambda *_: None)
        assert not Engine(model).graphs.is_on


@pytest.mark.parametrize(("rule", "most", "count"), [("srswa", 350, 66), ("rswa", 270, 3)])
@on_pretend_gpu
def test_the_budget_of_an_eager_step(device, rule, most, count):
    """Narrow, but with the released layers. In 66 steps the caches take new blocks and router keys."""
    engine = launches.running_engine(launches.random_model(rule, device, is_narrow=True), batch=2)
    with pretend_gpu.skipping_triton():
        steps = [launches.count_step(engine) for _ in range(count)]
    for counts in steps:
        assert (counts.waits.total(), counts.uploads.total()) == (1, 1), counts
    for counts in steps[1:]:  # the first joins weights
        assert counts.launches.total() <= most, counts


@on_pretend_gpu
def test_the_free_memory_sizes_the_batch(device):
    model = random_hpd("full", forks=False).to(device)
    one = Engine(model).add(request((4,))).most_bytes()
    small = patch.multiple("ucr.engine.memory", ENCODER_BYTES=30 * one, LOGIT_BYTES=0)
    with patch.object(pretend_gpu, "MEMORY", int(50.5 * one)), small, pretend_gpu.skipping_triton():
        engine = Engine(model)
        for _ in range(30):
            engine.add(request((4,)))
        while not any(generation.steps for generation in engine.step()):
            pass
    assert len(engine.waiting) == 10, len(engine.waiting)


def test_buckets_are_few_and_waste_little():
    assert sorted({bucket(n) for n in range(1, 100)}) == [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128]
    assert all(n <= bucket(n) < 1.5 * n for n in range(16, 2049))
