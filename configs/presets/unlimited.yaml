# Unlimited-OCR's architecture at full size (3.3 B parameters), for dry runs. It has no weights or tokenizer.
family: unlimited
dialect: unlimited-1
instruction: document parsing.
multi_page_instruction: Multi page parsing.
bos_token: 0
eos_token: 1
max_page_tokens: 20000

views:
  max_tiles: 32

vision: {} # SAM ViT-B and CLIP-L are transformers' defaults

decoder:
  vocab_size: 129280
  hidden_size: 1280
  layers: 12
  heads: 10
  kv_heads: 10
  head_dim: 128
  mlp_size: 6848
  moe:
    experts: 64
    experts_per_token: 6
    shared_experts: 2
    expert_size: 896
  context: 32768
  image_token: 128815
  attention:
    rule: rswa
    window: 128
