# @package _global_
# What the trials of an ablation share (configs/sweep/): the R-SWA model of `make nano` goes on, on prose.
name: ablation
model: outputs/nano/rswa/model
data: outputs/nano/prose
attention:
  top_k: 8 # under SR-SWA, of the 18 or 19 blocks that a page touches
trainer:
  max_steps: 250
  save_every: 125
  row_tokens: 2560 # holds the longest samples, of four pages
  lookahead: 8
  engine: torch # DeepSpeed only adds to the start-up of so short a run
optimizer:
  lr: 2e-3
sieve: # as published
  distil_steps: 0
  bias_steps: 0
