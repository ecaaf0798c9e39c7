"""Preparing any family's checkpoint to be trained further under any attention rule."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ucr.attention.config import AttentionConfig
from ucr.document import Dialect, get_dialect
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.config import MtpConfig
from ucr.model.decoder import Decoder
from ucr.model.mtp import DraftBlock
from ucr.model.processor import PAGE

ROW_MULTIPLE = 64  # a vocabulary grows to a multiple of this, which keeps the output head on tensor cores
# Where each page has positions of its own, the trained context limits a page and no longer the sample.
SEPARATE_PAGES_CONTEXT = 131072
VARIANT_SCALE = 0.95  # a variant of a token starts a little less likely than it, so it is not yet written


def adapt(
    model: Model, attention: AttentionConfig, *, dialect: str | None = None, context: int | None = None
) -> list[str]:
    """Switch `model` to `attention` in place, and return the tokens that were added to its tokenizer.

    It gets a `<PAGE>` token if the rule or the positions count pages. With `dialect` it writes that dialect,
    and gets its tokens and prompt. `context` raises the context, and never lowers it.
    """
    config = model.config
    wanted = [PAGE] if attention.needs_page_token else []
    if dialect:
        if dialect != config.dialect:
            wanted += get_dialect(dialect).tokens
        elif dialect == "hpd":  # a plain InternVL is loaded with this dialect, and lacks its markers
            wanted += [token for token in get_dialect(dialect).tokens if token != PAGE]
        config = model.config_for(dialect)
    added = [token for token in dict.fromkeys(wanted) if model.tokenizer.token_to_id(token) is None]
    if added:
        _add_tokens(model, added, attention, get_dialect(config.dialect))
    if attention.scheme.separates_pages and not model.separates_pages:
        context = max(context or 0, SEPARATE_PAGES_CONTEXT)

    decoder = replace(
        config.decoder,
        vocab_size=model.decoder.embed_tokens.num_embeddings,
        context=max(config.decoder.context, context or 0),
    )
    if PAGE in wanted and decoder.page_token is None:
        decoder = replace(decoder, page_token=model.tokenizer.token_to_id(PAGE))
        config = replace(config, page_separator=None)
    model.reconfigure(replace(config, decoder=decoder))
    model.switch_attention(attention)
    if decoder.forks and config.dialect != "hpd":
        model.switch_forks(False)
    return added


def switch_mtp(model: Model, mtp: MtpConfig | None) -> None:
    """Add or remove the model's P-MTP draft block. An existing block keeps its weights."""
    decoder, config = model.decoder, model.config.decoder
    if mtp is None:
        decoder.mtp = None
    elif config.mtp is None:
        block = DraftBlock(config.hidden_size, mtp.mlp_size, config.norm_eps)
        decoder.mtp = block.to(decoder.embed_tokens.weight)
    elif config.mtp.mlp_size != mtp.mlp_size:
        raise InputError(f"mtp.mlp_size must stay {config.mtp.mlp_size}, as it was trained")
    model.reconfigure(replace(model.config, decoder=replace(config, mtp=mtp)))


@torch.no_grad()
def _add_tokens(model: Model, tokens: list[str], attention: AttentionConfig, dialect: Dialect) -> None:
    """Add tokens, initialising the embedding and head row of each to the mean of the pieces it replaces."""
    pieces = {token: model.tokenize(dialect.variants.get(token, token)) for token in tokens}
    if PAGE in pieces and attention.scheme.separates_pages:
        pieces[PAGE] = model.joint_prompt([(64, 64)])[-1:]  # the token after which the model begins to write
    elif PAGE in pieces:
        pieces[PAGE] = model.tokenize(model.page_marker or PAGE)
    model.add_tokens(tokens)
    ids = model.tokenize("".join(tokens))
    for weight in vocabulary_matrices(model.decoder, rows=max(ids) + 1):
        for token, row in zip(tokens, ids, strict=True):
            scale = VARIANT_SCALE if token in dialect.variants else 1
            weight[row] = scale * weight[pieces[token]].float().mean(0)


@torch.no_grad()
def vocabulary_matrices(decoder: Decoder, rows: int = 0) -> list[Tensor]:
    """Return the embeddings and any untied head, each [vocab, C], first growing them to at least `rows`."""
    modules = [module for module in (decoder.embed_tokens, decoder.lm_head) if module is not None]
    if rows > decoder.embed_tokens.num_embeddings:
        rows += -rows % ROW_MULTIPLE
        for module in modules:
            old = module.weight
            # A spare row's logit is the mean of the others, so it is never the best.
            spare = old.mean(0, dtype=torch.float32).to(old).expand(rows - len(old), -1)
            module.weight = nn.Parameter(torch.cat([old, spare]), old.requires_grad)
        decoder.embed_tokens.num_embeddings = rows
        if decoder.lm_head is not None:
            decoder.lm_head.out_features = rows
    return [module.weight for module in modules]
