"""The aid for items that a page break cuts. A row has T tokens of width C."""

import torch
from torch import Tensor

from train.batches import IGNORE, Row, Totals
from train.logits import losses_and_hits
from train.loss import Metrics, NextToken, Passes
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.nano.tokenizer import LABELS

LABEL_WEIGHT = 10.0
CROSS_WEIGHT = 30.0  # a cross_ too many joins nothing, while one too few leaves an item in two


class Links:
    """The papers' objective, with more weight on labels: one token in hundreds says that an item is cut."""

    def __init__(self, model: Model) -> None:
        self.weight_of = torch.zeros(model.config.decoder.vocab_size, device=model.decoder.device)
        for label in LABELS:
            tokens = model.tokenize(f"{label}[")
            if len(tokens) != 1:
                raise InputError("the objective links needs nano's tokenizer; start from model=nano")
            self.weight_of[tokens] = CROSS_WEIGHT if label.startswith("cross_") else LABEL_WEIGHT

    def __call__(self, passes: Passes, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        hidden = passes.hidden(row)
        objective, metrics = NextToken().of_states(passes, hidden, row, totals)
        weights = self.weights(row)
        losses, _ = losses_and_hits(passes.model.decoder, hidden[weights > 0], row.labels[weights > 0])
        loss = (losses * weights[weights > 0]).sum() / totals.supervised_tokens
        return objective + loss, metrics | {"label_loss": loss}

    def weights(self, row: Row) -> Tensor:
        """[T]. A sample's last label has none: its link was cut with the sample, whatever the page shows."""
        weights = self.weight_of[row.labels.clamp(min=0)] * (row.labels != IGNORE)
        for part in weights.split([len(sample) for sample in row.samples]):
            part[part.nonzero()[-1:]] = 0
        return weights
