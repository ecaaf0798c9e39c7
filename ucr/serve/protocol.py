"""A chat request, as OpenAI's protocol and the clients of Baidu, vLLM, docling and olmOCR spell it."""

import binascii
import re
from base64 import b64decode
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from ucr.errors import InputError
from ucr.model.config import ImageMode
from ucr.settings import field_error

MAX_TEXT = 20_000  # characters of an instruction
_PLACEHOLDERS = re.compile(r"<PAGE>|<image>")
# Keys that would change the answer and that ucr lacks, each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "logprobs": (False,),
    "logit_bias": ({},),
    "tools": ([],),
    "response_format": ({"type": "text"},),
    "guided_regex": (),
    "guided_json": (),
    "structured_outputs": (),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
}
_UNSUPPORTED_IN_SAMPLING: dict[str, tuple[Any, ...]] = {"top_p": (1,), "top_k": (-1, 0), "min_p": (0,)}

Count = Annotated[int, Field(ge=1, le=2**31)]


class _Url(BaseModel):
    url: str


class _Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: _Url = _Url(url="")


class _Message(BaseModel):
    role: str
    content: list[_Part]

    @model_validator(mode="before")
    @classmethod
    def _text_as_a_part(cls, value: Any) -> Any:
        is_text = isinstance(value, dict) and isinstance(value.get("content"), str)
        return value | {"content": [{"type": "text", "text": value["content"]}]} if is_text else value


class _Images(BaseModel):
    image_mode: ImageMode | None = None
    crop_mode: bool | None = None


class _Guards(BaseModel):
    ngram_size: Annotated[int, Field(ge=0, le=2**16)] | None = None
    window_size: Count | None = None
    max_page_tokens: Count | None = None


class _StreamOptions(BaseModel):
    include_usage: bool = False


class Chat(BaseModel):
    """The body of a chat request. Other keys are ignored, two of them on purpose.

    `custom_logit_processor` is a serialised class, which must never be loaded. `skip_special_tokens` would
    drop the tags of a page's structure, and docling's preset for granite-docling sets it.
    """

    messages: list[_Message]
    max_tokens: Count | None = Field(
        None, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    temperature: float = Field(0, ge=0, le=100, allow_inf_nan=False)
    seed: int | None = None
    stop: Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=16)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    images_config: _Images = _Images()
    guards: _Guards = Field(_Guards(), validation_alias=AliasChoices("custom_params", "vllm_xargs"))
    doc_split_options: dict[str, Any] | None = None

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as errors:
            if (error := errors.errors()[0])["type"] == "json_invalid":
                raise InputError(f"the body is not JSON: {error['ctx']['error']}") from None
            raise InputError(field_error(errors)) from None

    @model_validator(mode="before")
    @classmethod
    def _supported(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        value = {key: x for key, x in value.items() if x is not None}
        for key, idle in (
            _UNSUPPORTED | (_UNSUPPORTED_IN_SAMPLING if value.get("temperature") else {})
        ).items():
            if key in value and value[key] not in idle:
                raise ValueError(f"{key} is not supported; leave it out")
        return value | {"stop": [value["stop"]]} if isinstance(value.get("stop"), str) else value

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if [message.role for message in self.messages] != ["user"]:
            raise ValueError("messages must be one user message; an OCR model has no system prompt or turns")
        if not self.image_urls:
            raise ValueError("the message has no image; send each page as an image_url part")
        if sum(len(part.text) for part in self.messages[0].content) > MAX_TEXT:
            raise ValueError(f"the message's text is over the limit of {MAX_TEXT:,} characters")
        return self

    @property
    def image_urls(self) -> list[str]:
        return [part.image_url.url for part in self.messages[0].content if part.type == "image_url"]

    @property
    def instruction(self) -> str:
        """The message's text without image placeholders, since each family places those itself."""
        return _PLACEHOLDERS.sub("", "".join(part.text for part in self.messages[0].content))

    @property
    def image_mode(self) -> ImageMode | None:
        if self.images_config.crop_mode is None:
            return self.images_config.image_mode
        return "gundam" if self.images_config.crop_mode else "base"


def image_bytes(url: str) -> bytes:
    header, _, data = url.partition(",")
    if not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
        raise InputError("it must be a data URI, as in data:image/png;base64,...; this server fetches no URL")
    try:
        return b64decode(data)
    except (binascii.Error, ValueError):
        raise InputError("its base64 is damaged or cut short") from None
