# @package _global_
# Continues an SR-SWA model on samples that fill its context. Make them with
# `+recipe=long max_tokens=131072 model=baidu/Unlimited-OCR-2`.
# No such stage is published. Only the context of 131,072 is from the released model; every other value is ours.
defaults:
  - override /attention: srswa

name: srswa_128k
model: baidu/Unlimited-OCR-2 # or the model/ of srswa_64k
dialect: unlimited-2
context: 131072
synthetic_mix: long
export: true
trainer:
  max_steps: 1000
  row_tokens: 131072
  rows_per_step: 64
  save_every: 100
  keep_checkpoints: 2
  precision: bf16
  fp32_gradients: true
  activation_checkpointing: true
parallel:
  ep: 8 # within a node
  sp: 2 # 10 heads divide by 2, 5 and 10
cluster:
  gpus: 128
optimizer:
  lr: 5e-5
  warmup_steps: 50
eval:
  every: 250
