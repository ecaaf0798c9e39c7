# The Unlimited architecture at a million parameters. A page is 256 pixels and, as at 3B, 273 tokens.
family: unlimited
dialect: unlimited-2
instruction: Multi page parsing.
multi_page_instruction: Multi page parsing.
bos_token: 0
eos_token: 1
max_page_tokens: 900 # about twice a full page

views:
  mode: base
  global_size: 256
  tile_size: 160

vision:
  sam_config:
    image_size: 256
    patch_size: 4
    hidden_size: 32
    num_hidden_layers: 1
    num_attention_heads: 1
    mlp_dim: 64
    window_size: 4
    global_attn_indexes: []
    output_channels: 32
    downsample_channels: [64, 96]
    initializer_range: 0.1
  encoder_config:
    hidden_size: 96
    intermediate_size: 256
    num_hidden_layers: 2
    num_attention_heads: 4

decoder:
  vocab_size: 344
  hidden_size: 96
  layers: 3
  heads: 3
  kv_heads: 3
  head_dim: 48
  mlp_size: 192
  moe:
    experts: 4
    experts_per_token: 2
    shared_experts: 2
    expert_size: 64
  rope_theta: 1.0e+7 # leaves half of a head's channels nearly still across a page, for matching glyphs
  context: 262144
  image_token: 2
  page_token: 3
  attention:
    rule: full
    window: 32
    block_size: 16
    top_k: 20 # as at 3B, enough for the blocks of one base page
    router_dim: 48
    scale: 4.0
    floor: 0.01
