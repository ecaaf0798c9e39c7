"""nano's tokenizer, which needs no training: a token for each byte, and short forms for block headers."""

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

# A preset's ids for BOS, EOS, the image and the page marker are positions in this list.
SPECIAL_TOKENS = ("<bos>", "<eos>", "<image>", "<PAGE>", "<BLOCK>", "<FORK>", "<CHILD>", "<MERGE>")
LABELS = ("text", "cross_text", "append_text", "table", "cross_table", "append_table", "image")
TITLES = ("title<LEVEL1>", "title<LEVEL2>", "title<LEVEL3>")
WORDS = ("Multi page parsing.",)
GRID = tuple(1000 * column // 32 for column in range(33))  # the coordinates of a nano page's cells

# A label with its bracket, or a coordinate with what follows it. Everything else is spelt out.
_PIECES = r"\A[a-z_]+(?:<LEVEL\d>)?\[|\d{1,4}(?:, (?=[\d, ]{1,16}\]\z)|\]\z)|" + "|".join(WORDS)


def nano_tokenizer() -> Tokenizer:
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [f"{label}[" for label in LABELS + TITLES] + list(WORDS)
    pieces += [f"{value}{ending}" for ending in (", ", "]") for value in GRID]
    tokens = [*SPECIAL_TOKENS, *sorted(to_bytes.alphabet())]
    tokens += [to_bytes.pre_tokenize_str(piece)[0][0] for piece in pieces]

    # With no merges, a piece is one token if the vocabulary has it, and its bytes otherwise.
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], ignore_merges=True))
    split = pre_tokenizers.Split(Regex(_PIECES), behavior="isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    return tokenizer
