# @package _global_
# Unlimited-OCR-2's recipe. A value marked "published" is from its report, and one marked "released" is a default
# of the training code that came with it. Every other value is ours.
defaults:
  - override /attention: srswa

name: srswa_64k
model: baidu/Unlimited-OCR # published, as is the frozen encoder. Its new tokens and routers are initialised.
dialect: unlimited-2
context: 131072 # released
synthetic_mix: v1
export: true
trainer:
  row_tokens: 65536 # published, as the longest sample
  # Published: one epoch of 12 million samples, 1,600 a step, not packed. We estimate that these rows match.
  max_steps: 7500
  rows_per_step: 200
  save_every: 250
  keep_checkpoints: 2
  precision: bf16
  fp32_gradients: true
  activation_checkpointing: true
parallel:
  ep: 8
cluster:
  gpus: 200 # published: H800
optimizer:
  lr: 2.5e-4 # published, with AdamW and cosine decay
  warmup_steps: 100
sieve:
  anneal_from: 64 # released
  anneal_steps: 1000 # released
  controller: false # released
  distil_steps: 0 # released: the routers start at random, with their whole bias. 300 and 1000 are our defaults.
  bias_steps: 0
eval:
  every: 500
