"""Reading a checkpoint's tokenizer, and describing it to other loaders."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ucr.errors import InputError
from ucr.model.config import DecoderConfig, ModelConfig


def read_tokenizer(folder: Path, config: DecoderConfig) -> Tokenizer:
    path = folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path}: {error}; copy the checkpoint's own tokenizer.json there") from None
    ids, forks = tokenizer.get_vocab(), config.forks  # processors add unused tokens past the embeddings
    if (
        tokenizer.get_vocab_size(with_added_tokens=False) > config.vocab_size
        or ids.get("<IMG_CONTEXT>", ids.get("<image>")) not in (None, config.image_token)
        or config.page_token not in (None, ids.get("<PAGE>"))
        or (forks and (forks.fork_token, forks.child_token) != (ids.get("<FORK>"), ids.get("<CHILD>")))
    ):
        raise InputError(f"{path}: its ids are not those of config.json; copy the checkpoint's own there")
    # A tokenizer.json may carry the settings of its last training run.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def tokenizer_files(config: ModelConfig, tokenizer: Tokenizer, pad: str) -> dict[str, Any]:
    """Return the files that transformers needs beside tokenizer.json. EOS pads if `pad` is not a token."""
    bos, eos = tokenizer.id_to_token(config.bos_token), tokenizer.id_to_token(config.eos_token)
    lacks_pad = tokenizer.token_to_id(pad) is None
    special = {"bos_token": bos, "eos_token": eos, "pad_token": eos if lacks_pad else pad}
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # the class that takes tokenizer.json as it is
        "model_max_length": config.decoder.context,
        "model_input_names": ["input_ids", "attention_mask"],  # transformers 4 would add token_type_ids
        "clean_up_tokenization_spaces": False,
    }
    return {"tokenizer_config.json": settings | special, "special_tokens_map.json": special}
