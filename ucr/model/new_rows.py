"""The embeddings of added tokens as weights of their own, so that they can learn while the others do not."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class NewRows(nn.Module):
    """Trainable rows that override some tokens' rows of the embeddings and of the head, each [vocab, C]."""

    tokens: Tensor  # [N]

    def __init__(self, tokens: Sequence[int], embeddings: Tensor, head: Tensor | None) -> None:
        """Copy the tokens' rows. `head` is None if it is tied to the embeddings."""
        super().__init__()
        self.register_buffer("tokens", torch.tensor(tokens, device=embeddings.device), persistent=False)
        self.embeddings = nn.Parameter(embeddings.detach()[self.tokens])
        self.head = None if head is None else nn.Parameter(head.detach()[self.tokens])

    def embed(self, ids: Tensor, x: Tensor) -> Tensor:
        """Replace the new tokens' rows in x [T, C], the frozen embeddings of `ids` [T]."""
        is_token = ids[:, None] == self.tokens  # [T, N]
        return torch.where(is_token.any(1, keepdim=True), is_token.to(x) @ self.embeddings, x)

    def score(self, hidden: Tensor, logits: Tensor) -> Tensor:
        """Write the new tokens' logits into those [..., vocab] that the frozen head gave for `hidden`."""
        logits[..., self.tokens] = hidden @ (self.embeddings if self.head is None else self.head).T
        return logits

    @torch.no_grad()
    def merge(self, embeddings: Tensor, head: Tensor | None) -> None:
        embeddings[self.tokens] = self.embeddings.to(embeddings)
        if head is not None and self.head is not None:
            head[self.tokens] = self.head.to(head)
