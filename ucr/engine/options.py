"""How to decode. It imports no torch, so that commands check their arguments at once."""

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
ONE_PAGE_WINDOW, PAGES_WINDOW = 128, 1024  # of the no-repeat rule, as released


@dataclass(frozen=True, kw_only=True)
class Decoding:
    # These decide what is written.
    chunk_pages: NonNegativeInt | None = None  # 0: one piece. None: as suits the model.
    part_pages: NonNegativeInt | None = None  # parts are read side by side. 0: one part. None: by length.
    reuse: bool = True  # a horizon chunk starts from the KV of its border
    rereads: NonNegativeInt = 2  # passes of the model over the parts of a page that the check finds unread
    ocr_models: Path | None = None  # a folder with PP-OCR's models, for the check. None: the default ones.
    # The no-repeat n-gram rule. None is the vendor's setting for a released checkpoint, and else as noted.
    no_repeat: NonNegativeInt | None = None  # n; 0 is off. None: off.
    no_repeat_window: PositiveInt | None = None  # None: by the number of pages
    no_repeat_except: tuple[str, ...] | None = None  # tokens that it never bans. None: there are none.
    max_forks: PositiveInt = 256  # a page
    max_page_tokens: PositiveInt | None = None  # it can only lower the model's own cap
    page_by_page: bool = False  # give a multi-page model each page in a prompt of its own
    int8: bool = False  # on a CPU, round the linear layers' weights and inputs

    # These change only the speed and the memory, up to rounding.
    draft: Draft = "auto"
    batch: PositiveInt | None = None  # prompts at a time. None: 16, or on a GPU as many as fit, up to 256.
    branches: PositiveInt | None = None  # in one step. None: 64, or 512 on a GPU.
    memory_gb: PositiveFloat | None = None  # for all caches. None: most of a GPU's free memory, else 4.
    graphs: bool = True  # on a GPU, replay decode steps as CUDA graphs
    feature_cache: Path | None = None  # a folder that keeps the encoder's features

    def __post_init__(self) -> None:
        if (self.no_repeat or 0) > (window := self.no_repeat_window or ONE_PAGE_WINDOW):
            raise InputError(
                f"no n-gram of {self.no_repeat} fits {window} tokens; raise the no-repeat window"
            )

    def page_cap(self, own: int) -> int:
        """The most tokens of a page, for a model whose own cap is `own`."""
        return min(self.max_page_tokens or own, own)

    def deciding(self) -> dict[str, Any]:
        """The options on which the output depends."""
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
