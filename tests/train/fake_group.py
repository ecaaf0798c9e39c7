"""A step of `srswa_128k` on the pretend GPU, as the last rank of 128. It prints what this rank did.

The other ranks are PyTorch's fake group, which answers each collective with this rank's own data. The recipe
is whole but for the length of its rows, and the model has the released heads and experts at a tiny width.
"""

import json
import os
from pathlib import Path
from unittest.mock import patch

import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from benchmarks import pretend_gpu

RANK, RANKS = 127, 128


def main():
    device = pretend_gpu.install()
    from pretend_runs import tell_deepspeed, tiny_model, training_on
    from runs import configure
    from train import loop, ranks
    from train.nano.synthetic import training_set

    moe = {"experts": 64, "experts_per_token": 6}
    recipe = ["+exp=srswa_128k", tiny_model(Path("base"), moe, layers=3, heads=10, kv_heads=10), "out=run"]
    recipe += ["trainer.row_tokens=2000", "trainer.max_steps=1", "eval.every=0", "wandb.mode=disabled"]
    data = training_set(configure("+exp=smoke", "synthetic_pages=8", "out=pages"))
    config = configure(*recipe, f"data={data}")

    os.environ.update(RANK=str(RANK), LOCAL_RANK="7", WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    tell_deepspeed(device)
    found, init, take_step = {}, dist.init_process_group, loop.take_step

    def join_fake_group(*_, **__):
        init("fake", rank=RANK, world_size=RANKS, store=FakeStore())

    def noting(config, engine, *arguments):
        block = engine.learner.model.decoder.layers[1].mlp
        found["ep"] = dist.get_process_group_ranks(block.ep_group)
        found["sp"] = dist.get_process_group_ranks(ranks.sequence_group(config.parallel.sp))
        found["own_experts"] = len(block.experts.w1)
        found["accumulated_rows"] = engine.deepspeed.gradient_accumulation_steps()
        found["metrics"] = take_step(config, engine, *arguments)
        return found["metrics"]

    with (
        patch.object(dist, "init_process_group", join_fake_group),
        patch.object(loop, "take_step", noting),
        training_on(device) as steps,
        pretend_gpu.skipping_triton(),
    ):
        found["code"] = loop.train(config)
    print(json.dumps(found | {"launches": steps[0].launches, "waits": steps[0].waits}))


if __name__ == "__main__":
    main()
