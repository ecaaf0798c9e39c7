# @package _global_
# HPD-Parsing's third stage for nano. Its hard cases are of a style that the first two stages never showed it.
name: nano_hpd_rl
model: outputs/hpd/settle/model
data: outputs/hpd/hard
objective: grpo
trainer:
  max_steps: 60
  save_every: 20
  row_tokens: 2560
  rows_per_step: 4
  lookahead: 1 # in the order drawn
  engine: torch
optimizer:
  lr: 3e-4
  warmup_steps: 5
  hold: 0.5
