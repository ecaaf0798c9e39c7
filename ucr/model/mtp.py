"""The draft block of P-MTP. It has no attention, cache or position, so it works under every rule."""

import torch
from torch import Tensor, nn

from ucr.model.layers import Mlp, RMSNorm


class DraftBlock(nn.Module):
    """Predicts one token further ahead.

    One block serves every depth, with the decoder's embeddings and head.
    """

    def __init__(self, width: int, size: int, eps: float) -> None:
        super().__init__()
        self.pre_fc_norm_hidden = RMSNorm(width, eps)
        self.pre_fc_norm_embedding = RMSNorm(width, eps)
        self.fc = nn.Linear(2 * width, width, bias=False)
        self.mlp = Mlp(width, size)
        self.norm = RMSNorm(width, eps)

    def forward(self, hidden: Tensor, embedded: Tensor) -> Tensor:
        """Return the next state [T, C] from a state and its predicted token's embedding, each [T, C]."""
        x = self.fc(torch.cat([self.pre_fc_norm_hidden(hidden), self.pre_fc_norm_embedding(embedded)], -1))
        return self.norm(x + self.mlp(x))
