"""An engine that measures the mean batch size of its decode steps."""

from ucr.engine.generation import Generation
from ucr.engine.scheduler import Engine


class CountingEngine(Engine):
    decode_steps = sequences = 0

    @property
    def mean_batch(self) -> float:
        return self.sequences / self.decode_steps

    def step(self) -> list[Generation]:
        advanced = super().step()
        if advanced and advanced[0].steps:  # a prompt that is only being admitted has had none
            self.decode_steps, self.sequences = self.decode_steps + 1, self.sequences + len(advanced)
        return advanced
