"""The options of decoding. This module imports no torch, so that commands check their arguments at once."""

import ipaddress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from ucr.bounds import NonNegativeInt, PositiveFloat, PositiveInt
from ucr.errors import InputError

Draft = Literal["auto", "none", "text", "ocr", "mtp"]
KEY_VARIABLE = "UCR_API_KEY"  # holds the key of a server, ours or another
TIMEOUT = 1800.0  # seconds for a server's answer, with the wait in its queue
CHUNK_PAGES = 10  # W, as released
ONE_PAGE_WINDOW, PAGES_WINDOW = 128, 1024  # the released windows of the no-repeat rule


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The options of decoding, which `parse` and `parse_many` take as `decoding`."""

    # The number of pages that are decoded from one prompt. 0 puts the whole document in one prompt. If it is
    # not set, ucr chooses a number that suits the model.
    chunk_pages: NonNegativeInt | None = None
    # The number of pages in each part of a long document. The parts are decoded in parallel, as one batch. 0
    # keeps the document in one part. If it is not set, it depends on the document's length.
    part_pages: NonNegativeInt | None = None
    # Whether each horizon chunk starts from the KV-cache entries at the end of the previous chunk, so that it
    # sees the text that it continues.
    reuse: bool = True
    # The maximum number of extra passes that the model makes over regions of a page which the check finds
    # missing from the output.
    rereads: NonNegativeInt = 2
    # A folder with the two PP-OCR models that the check uses. If it is not set, they are downloaded.
    ocr_models: Path | None = None
    # The length n of the n-grams that the output may not repeat. 0 turns the rule off. If it is not set, a
    # released checkpoint gets its vendor's value, and other models get 0.
    no_repeat: NonNegativeInt | None = None
    # The number of recent tokens within which an n-gram may not repeat. If it is not set, it is the vendor's
    # value, or else 128 for one page and 1,024 for several.
    no_repeat_window: PositiveInt | None = None
    # Tokens that the no-repeat rule never bans. If it is not set, a released checkpoint gets its vendor's
    # list, and other models get none.
    no_repeat_except: tuple[str, ...] | None = None
    # The maximum number of parallel branches that one page may fork.
    max_forks: PositiveInt = 256
    # The number of output tokens at which a page is cut off. It can only lower the model's own limit.
    max_page_tokens: PositiveInt | None = None
    # Whether a multi-page model gets each page in a separate prompt.
    page_by_page: bool = False
    # Whether to quantise the weights and inputs of linear layers to 8 bits on a CPU. This is faster, but a
    # few characters may change.
    int8: bool = False

    # The source of drafts for speculative decoding. `text` uses the PDF's text layer and the output so far,
    # `ocr` uses OCR in place of the text layer, and `mtp` uses the model's P-MTP draft block. `auto` uses
    # those that are available. This option and the following ones do not change the output, apart from
    # rounding.
    draft: Draft = "auto"
    # The maximum number of prompts that are decoded together. If it is not set, it is 256 on a GPU and 16 on
    # a CPU.
    batch: PositiveInt | None = None
    # The maximum number of sequences in one decode step, counting each forked branch. If it is not set, it is
    # 512 on a GPU and 64 on a CPU.
    branches: PositiveInt | None = None
    # The memory budget for all KV caches, in GB. If it is not set, it is most of a GPU's free memory, or 4 on
    # a CPU.
    memory_gb: PositiveFloat | None = None
    # Whether to replay decode steps as CUDA graphs on a GPU.
    graphs: bool = True
    # A folder in which to cache the encoder's features, so that a later run on the same pages skips the
    # encoder.
    feature_cache: Path | None = None

    def __post_init__(self) -> None:
        if (self.no_repeat or 0) > (window := self.no_repeat_window or ONE_PAGE_WINDOW):
            raise InputError(
                f"no n-gram of {self.no_repeat} fits {window} tokens; raise the no-repeat window"
            )

    def page_cap(self, own: int) -> int:
        """Return the most tokens that a page may have, for a model whose own cap is `own`."""
        return min(self.max_page_tokens or own, own)

    def deciding(self) -> dict[str, Any]:
        """Return the options that affect the output, which identify stored results."""
        speed = ("draft", "batch", "branches", "memory_gb", "graphs", "feature_cache")
        options = {name: value for name, value in asdict(self).items() if name not in speed}
        options["ocr_models"] = self.ocr_models and str(self.ocr_models)
        options["no_repeat"] = self.no_repeat or 0
        if not self.no_repeat_except:
            del options["no_repeat_except"]
        for name in ("int8", "rereads", "max_page_tokens", "page_by_page", "ocr_models", "part_pages"):
            if options[name] == getattr(Decoding, name):  # results that were stored without it stay current
                del options[name]
        return options


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
