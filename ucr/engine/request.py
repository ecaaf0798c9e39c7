"""What a client asks of the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL.Image import Image
from torch import Tensor

from ucr.engine.branches import Branch
from ucr.engine.horizon import Carry
from ucr.model.config import ImageMode


@dataclass(eq=False)
class SharedImage:
    """An image that several requests share.

    The first to encode it stores the features here for the others.
    """

    render: Callable[[], Image]
    features: Tensor | None = None

    def __call__(self) -> Image:
        return self.render()


@dataclass(frozen=True, kw_only=True)
class Request:
    prompt: list[int]
    pages: int = 1  # the pages that the output must have; one more image is a look-ahead page

    # The prompt's images, each rendered only when the encoder comes to it, or else their features.
    images: Sequence[Callable[[], Image]] = ()
    pages_in_prompt: int = 1  # the page count that decides each page's views
    image_mode: ImageMode | None = None  # in place of the model's. The prompt must be of `in_mode` too.
    features: Tensor | None = None  # [image tokens, C]

    max_page_tokens: int | None = None  # it can only lower the model's own cap
    no_repeat: int | None = None  # these two take the place of the engine's; n = 0 turns the rule off
    no_repeat_window: int | None = None
    # Whether a loop may end a horizon chunk before its last page. Its client then asks for the rest anew.
    ends_at_loop: bool = True
    temperature: float = 0  # 0 is greedy
    seed: int = 0  # a sample depends on this, and not on the batch or the drafts

    carry: Carry | None = None  # the KV-cache entries carried over from the previous horizon chunk
    scripts: Sequence[list[int]] = ()  # the tokens of the first pages, where an earlier run wrote them
    texts: Callable[[int], str] = lambda _: ""  # what each page probably says, for drafts

    # Changes a branch's next logits [vocab], before the guards choose from them.
    logits_hook: Callable[[Branch, Tensor], Tensor] | None = None
    # Guesses a branch's next tokens, in place of the engine's own drafts.
    drafter: Callable[[Branch], Sequence[int]] | None = None
