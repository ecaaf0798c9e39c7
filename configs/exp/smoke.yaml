# @package _global_
# A few seconds of nano that touch every part of training. Its batches are the same on 1, 2 or 4 ranks.
defaults:
  - override /attention: srswa

name: smoke
synthetic_pages: 24
trainer:
  max_steps: 4
  row_tokens: 2304
  rows_per_step: 4
optimizer:
  lr: 1e-3
  warmup_steps: 0
