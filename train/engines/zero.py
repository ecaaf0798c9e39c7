"""Training under DeepSpeed: ZeRO, with AutoEP for expert parallelism."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from train.config import TrainConfig
from train.engines.base import TrainEngine, WeightState, parameter_groups
from train.engines.experts import Place, autoep_settings, correct_autoep, expert_places, plain_blocks
from train.loss import Learner

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET = 2**24  # elements; DeepSpeed's default takes 2 GB


class DeepSpeedEngine(TrainEngine):
    def __init__(self, learner: Learner, config: TrainConfig) -> None:
        super().__init__(learner)
        os.environ.setdefault("LOCAL_RANK", "0")  # DeepSpeed reads it even when no launcher has set it
        os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
        import deepspeed

        logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
        # The deprecated calls are DeepSpeed's own.
        warnings.filterwarnings("ignore", "`torch.distributed.*is deprecated", FutureWarning)
        # On a CPU, DeepSpeed would spend minutes compiling collectives that gloo already has.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

        decoder, self._stage = learner.model.decoder, config.trainer.zero_stage
        settings = _settings(config)
        weights: list[dict[str, Any]] | None = parameter_groups(self.weights, config)
        order = [id(weight) for group in weights or () for weight in group["params"]]
        if config.parallel.ep > 1:
            settings["expert_parallel"] = autoep_settings(decoder, config.parallel.ep)
            learner.config = decoder.layers[-1].mlp.config  # type: ignore[union-attr]
            # AutoEP makes new parameters, which DeepSpeed must collect itself. The old ones are freed.
            weights, self.weights = None, {}
        self.deepspeed = deepspeed.initialize(model=learner, model_parameters=weights, config=settings)[0]
        self.module = self.deepspeed
        correct_autoep(decoder)
        self._places = {name: Place([weight]) for name, weight in learner.named_parameters()}
        self._places |= {f"model.decoder.{name}": place for name, place in expert_places(decoder).items()}
        self.optimizers = [getattr(self.deepspeed.optimizer, "optimizer", self.deepspeed.optimizer)]
        if not self._stage:
            # The draft block's weights may have a group of their own, so they come in another order.
            name_of = {id(weight): name for name, weight in self.weights.items()}
            masters = (x for group in self.optimizers[0].param_groups for x in group["params"])
            self.masters = dict(zip(map(name_of.__getitem__, order), masters, strict=True))

    def backward(self, loss: Tensor, is_last_row: bool) -> None:
        # DeepSpeed averages over rows and ranks, but each loss is already its share of the step's.
        self.deepspeed.backward(loss * dist.get_world_size() * self.deepspeed.gradient_accumulation_steps())
        if not is_last_row:
            self.deepspeed.step()  # before the last row, this only counts the micro-batch

    def update(self, lr: float) -> float:
        self._set_lr(lr)
        if self._stage:  # ZeRO measures the norm, and skips the step if that is not finite
            self.deepspeed.step()
            return float(self.deepspeed.get_global_grad_norm())
        norm = nn.utils.get_total_norm([x.grad for x in self.weights.values() if x.grad is not None])
        if norm.isfinite():
            self.deepspeed.step()
        return float(norm)

    def state(self, name: str) -> WeightState:
        if not self._stage:
            return super().state(name)
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        self._link_moments()
        place = self._places[name]
        state = {"weight": place.join([safe_get_full_fp32_param(part) for part in place.parts])}
        for key in MOMENTS:
            state[key] = place.join([safe_get_full_optimizer_state(part, key) for part in place.parts])
        return state | {"step": next(iter(self.optimizers[0].state.values()))["step"]}

    @torch.no_grad()
    def restore(self, name: str, state: WeightState) -> None:
        if not self._stage:
            return super().restore(name, state)
        from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

        place, optimizer = self._places[name], self.optimizers[0]
        if "step" in state and not optimizer.state:  # AdamW would allocate its state only in its first step
            for flat in (flat for group in optimizer.param_groups for flat in group["params"]):
                optimizer.state[flat] = {key: torch.zeros_like(flat) for key in MOMENTS}
                optimizer.state[flat]["step"] = state["step"].clone()
            self._link_moments()
        for key in filter(state.__contains__, ("weight", *MOMENTS)):
            for part, value in zip(place.parts, place.split(state[key]), strict=True):
                if key == "weight":
                    part.copy_(value)
                    safe_set_full_fp32_param(part, value)
                else:
                    safe_set_full_optimizer_state(part, value, key)

    @contextmanager
    def whole_model(self) -> Iterator[None]:
        with plain_blocks(self.learner.model.decoder):
            yield

    def _link_moments(self) -> None:
        """Link each weight to its moments again.

        ZeRO does so just once, when only its first group has any.
        """
        self.deepspeed.optimizer._hp_optimizer_states_linked = False
        self.deepspeed.optimizer._lazy_init_hp_params_optimizer_state()


def _settings(config: TrainConfig) -> dict[str, Any]:
    trainer, optimizer = config.trainer, config.optimizer
    adamw = {"lr": optimizer.lr, "betas": optimizer.betas, "weight_decay": optimizer.weight_decay}
    settings = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": trainer.rows_per_step * config.parallel.sp // dist.get_world_size(),
        "optimizer": {"type": "AdamW", "params": adamw | {"torch_adam": True}},
        "gradient_clipping": optimizer.clip,
        "bf16": {"enabled": trainer.precision == "bf16"},
        "zero_optimization": {"stage": trainer.zero_stage, "reduce_bucket_size": BUCKET},
    }
    if trainer.fp32_gradients and trainer.precision == "bf16":
        settings["data_types"] = {"grad_accum_dtype": "fp32"}
        # otherwise the sum over the ranks is still taken in bf16
        settings["communication_data_type"] = "fp32"
    return settings
