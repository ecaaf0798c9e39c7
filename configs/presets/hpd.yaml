# The shapes of HPD-Parsing, which are InternVL3.5-1B's with a draft block. For dry runs: it has no weights.
family: internvl
dialect: hpd
instruction: document parsing with fork.
bos_token: 151643
eos_token: 151645
max_page_tokens: 16000

vision:
  tower:
    hidden_size: 1024
    intermediate_size: 4096
    num_hidden_layers: 24
    num_attention_heads: 16
    image_size: 448
    patch_size: 14
  tiling: {side: 448, min_tiles: 1, max_tiles: 24, thumbnail: true}

decoder:
  vocab_size: 151681
  hidden_size: 1024
  layers: 28
  heads: 16
  kv_heads: 8
  head_dim: 128
  mlp_size: 3072
  qk_norm: true
  rope_theta: 1.0e+6
  mtp: {mlp_size: 3072}
  context: 40960
  image_token: 151671
  forks: {fork_token: 151679, child_token: 151680}
