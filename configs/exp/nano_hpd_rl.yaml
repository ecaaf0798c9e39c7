# @package _global_
# HPD-Parsing's third stage for nano. Its hard cases are of a style that the first two stages never showed it.
name: nano_hpd_rl
model: outputs/hpd/settle/model
data: outputs/hpd/hard
objective: grpo
# Only the head learns: from so few cases, the noise of the gradient would undo nano's reading.
freeze: [encoder, embeddings, attention, routers, mlp, gates, experts]
grpo:
  weights: {table: 0.0} # it never writes one, so their ranking is noise
trainer:
  max_steps: 100
  save_every: 20
  row_tokens: 2560
  rows_per_step: 4
  lookahead: 1 # in the order drawn
  engine: torch
optimizer:
  lr: 4e-3
  warmup_steps: 2
  hold: 0.6
