"""The rewards, whom they are credited to, and runs of the third stage."""

from dataclasses import replace
from random import Random

import pytest
import torch

from data_synth.synthesis import Recipe, synthesise
from runs import assert_same_run, interrupted, train
from support import NANO, NANO_HPD, nano_row, random_hpd
from train.batches import IGNORE, Row, Totals
from train.config import GrpoConfig
from train.grpo import Grpo
from train.grpo.rewards import Rewards, summarise
from train.grpo.rollouts import Attempt, Rollout, SampledBranch, advantages, rollout_engine
from train.loss import Learner
from train.samples import Samples
from ucr.document import Block, Page
from ucr.document.dialects.hpd import branches
from ucr.errors import InputError
from ucr.metrics.cdm import CDM, NoTex
from ucr.model.loading import load_model
from ucr.nano import pages as nano

TEXT = Block("text", "Ten glyphs", (0, 0, 500, 100))
TABLE = Block("table", "<table><tr><td>ab</td><td>cd</td></tr></table>", (0, 200, 500, 300))
FORMULA = Block("equation", "$$ \\frac{a}{b} $$", (0, 400, 500, 500))
TRUTH = [TEXT, TABLE, FORMULA]
RL = [f"model={NANO_HPD}", "objective=grpo", "grpo.group=3", "trainer.rows_per_step=1", "split=pages"]


def reading(model, *pages):
    texts = branches(model.dialect.write(pages))
    tokens = [model.tokenize(text.removeprefix("<CHILD>")) for text in texts]
    return Attempt.of(model, [SampledBranch(x, True) for x in tokens], len(pages))


@pytest.mark.parametrize(
    ("read", "lowered"),
    [
        (TRUTH, {}),
        ([replace(TEXT, text="Ten glyphz"), TABLE, FORMULA], {"text": 0.9}),
        ([TEXT, replace(TABLE, text=TABLE.text.replace("cd", "cx")), FORMULA], {"table": 1 - 0.5 / 3}),
        ([TEXT, TABLE, replace(FORMULA, text="\\[\\frac{a}{c}\\]")], {"formula_edit": 10 / 11}),
        ([replace(TEXT, box=(0, 0, 250, 100)), TABLE, FORMULA], {"layout": 2.5 / 3}),
        ([TEXT, replace(TABLE, label="text"), FORMULA], {"layout": 2.5 / 3, "count": 2 / 3}),
        ([TABLE, FORMULA, TEXT], {"layout": 1 / 3}),
        ([*TRUTH, TEXT], {"layout": 0.75, "count": 0.75}),
        ([TEXT, FORMULA], {"layout": 2 / 3, "count": 2 / 3, "table": 0}),
        ([], dict.fromkeys(["layout", "count", "text", "table", "formula_edit"], 0)),
    ],
)
def test_each_fault_lowers_its_own_reward(read, lowered):
    found = summarise(Rewards(use_cdm=False)([[read]], [TRUTH]))
    del found["reward"]
    wanted = dict.fromkeys(["layout", "count", "text", "table", "formula_edit"], 1) | lowered
    assert found == pytest.approx({f"reward_{name}": value for name, value in wanted.items()})


@pytest.mark.slow
def test_formulas_are_rewarded_by_their_look_where_there_is_tex(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    try:
        CDM()
    except NoTex as error:
        pytest.skip(str(error))
    readings = [[[replace(FORMULA, text=text)]] for text in ("\\[{a \\over b}\\]", "\\[x\\]")]
    same, other = (summarise([x])["reward_formula_cdm"] for x in Rewards()(readings, [[FORMULA]]))
    assert same == 1 and other < 0.5


def test_credit_goes_to_the_branch_responsible():
    model, figure = random_hpd("rswa"), Block("image", box=(600, 0, 900, 100))
    truth = [[figure, TEXT], [TABLE]]
    readings = [
        reading(model, *truth),
        reading(model, [figure, replace(TEXT, text="Misread")], [TABLE]),
        reading(model, [figure, replace(TEXT, box=(0, 800, 9, 900)), TEXT], [TABLE]),
    ]
    assert readings[0].blocks == truth
    rewards = Rewards(use_cdm=False)([x.blocks for x in readings], truth)
    signs = [torch.tensor(x).sign().tolist() for x in advantages(readings, rewards, GrpoConfig())]
    assert signs == [[1, 1, 0], [1, -1, 0], [-1, 0, 1, 0]]


def test_only_chosen_tokens_are_trained():
    model = random_hpd("rswa")
    texts = ["<PAGE><BLOCK>text<FORK><BLOCK>text<FORK><CHILD><FORK>", "ab", "c<CHILD>d", "lost"]
    found = Attempt.of(model, [SampledBranch(model.tokenize(text), text != "ab") for text in texts], 1)
    rollout = Rollout.credited(model, nano_row(model, [Page(1)]).samples[0], found, [1, 2, 3])
    assert model.detokenize(rollout.target).endswith("<FORK><eos><CHILD>ab<eos><CHILD>c<eos>")
    assert model.detokenize([token for token in rollout.labels if token != IGNORE]).endswith("<FORK>abc")


def test_a_step_makes_a_child_likelier_as_its_advantage_says():
    model = random_hpd("srswa")
    case, grpo = nano_row(model, [Page(1, (TEXT,))]), Learner(model, Grpo(GrpoConfig()))
    readings = [reading(model, [replace(TEXT, text=text)]) for text in ("right", "wrong")]

    def policy_loss(*credits):
        group = [
            Rollout.credited(model, *case.samples, x, [0, y]) for x, y in zip(readings, credits, strict=True)
        ]
        return grpo(Row.pack(model, group, case.images * 2), Totals.of(group))[1]["policy_loss"]

    before = policy_loss(1, 0).item(), policy_loss(0, 1).item()
    policy_loss(1, -1).backward()
    torch.optim.SGD(model.decoder.parameters(), lr=0.1).step()
    assert policy_loss(1, 0) < before[0] and policy_loss(0, 1) > before[1]


@torch.no_grad()
def test_the_packed_pass_scores_what_the_engine_chose():
    model, page = load_model(NANO_HPD), Page(1, nano.compose_notes(Random("test")))
    grpo = Learner(model, Grpo(GrpoConfig(group=2, temperature=1e-3)))
    group, rewards = grpo.objective.roll_out(
        rollout_engine(model), grpo.passes, nano_row(model, [page]), seed=0
    )
    metrics = grpo(group, Totals.of(group.samples))[1]
    assert group.samples[0].target.count(model.config.decoder.forks.child_token) == len(page.blocks)
    # Under SR-SWA a last page may end with a marker too many, which the engine takes for the end token.
    assert round((1 - metrics["accuracy"].item()) * Totals.of(group.samples).supervised_tokens) <= 2
    assert rewards[0].mean > 0.9


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one_and_leaves_the_draft_block(tmp_path):
    settings = [*RL, "trainer.save_every=1", "trainer.max_steps=2", "optimizer.lr=1e-4"]
    interrupted(tmp_path / "resumed", *settings, at_step=2)
    found, wanted = (train(tmp_path / name, *settings) for name in ("resumed", "unbroken"))
    assert_same_run(found, wanted, 1e-6)
    assert [x["reward"] for x in found] == [x["reward"] for x in wanted] and found[0]["samples"] == 3
    before, after = (load_model(x).decoder for x in (NANO_HPD, tmp_path / "resumed"))
    torch.testing.assert_close(after.mtp.state_dict(), before.mtp.state_dict(), atol=0, rtol=0)
    assert not torch.equal(after.lm_head.weight, before.lm_head.weight)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [([f"model={NANO}"], "a model that forks"), (["tags=[hard]"], "no page tagged hard")],
)
def test_what_the_third_stage_lacks_is_named(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, *RL, *overrides)


@pytest.mark.slow
@pytest.mark.parametrize("split", ["train", "pages"])
def test_tags_choose_the_cases(tmp_path, split):
    synthesise(
        Recipe(seed=0, pages=20, blank_share=0.3, single_share=0.5, min_pages=2, max_pages=2), tmp_path
    )
    every, tagged = (Samples.open(random_hpd("rswa"), tmp_path, split, tags) for tags in ([], ["blank"]))
    wanted = [sample for sample in map(every.read, range(len(every))) if [] in sample.blocks]
    assert [tagged.read(index) for index in range(len(tagged))] == wanted and 0 < len(wanted) < len(every)
