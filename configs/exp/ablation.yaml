# @package _global_
# What the trials of an ablation share (configs/sweep/): the quickstart's base model goes on.
name: ablation
model: outputs/quickstart/base/model
data: outputs/quickstart/data
trainer:
  max_steps: 350
  save_every: 100
  row_tokens: 2560 # holds the longest samples, of four pages
  lookahead: 8
  engine: torch # DeepSpeed only adds to the start-up of so short a run
optimizer:
  lr: 2e-3
