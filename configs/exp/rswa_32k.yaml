# @package _global_
# Unlimited-OCR's recipe. A value marked "published" is from its report; every other value is ours.
defaults:
  - override /attention: rswa

name: rswa_32k
model: deepseek-ai/DeepSeek-OCR # published, as is the frozen encoder
dialect: unlimited-1
context: 32768
synthetic_mix: v1
export: true
trainer:
  max_steps: 4000 # published
  row_tokens: 32768 # published
  rows_per_step: 256 # published as the global batch, which we take to count rows
  save_every: 250
  keep_checkpoints: 2
  precision: bf16
  fp32_gradients: true
  activation_checkpointing: true
parallel:
  ep: 4 # published, though under Megatron-LM
cluster:
  gpus: 128 # published: A800
optimizer:
  lr: 1e-4 # published, with AdamW and cosine decay
  warmup_steps: 100
eval:
  every: 500
