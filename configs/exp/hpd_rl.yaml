# @package _global_
# HPD-Parsing's third stage: reinforcement learning on 600 hard cases. It names no algorithm: GRPO is our choice.
defaults: [hpd_fork, _self_]

name: hpd_rl
model: outputs/hpd_fork-keep/model
objective: grpo
tags: ["difficulty:hard"] # as graded by +recipe=curate
mtp:
  depth: null
trainer:
  max_steps: 150 # four epochs of 600 cases
  rows_per_step: 16 # cases
  save_every: 25
optimizer:
  lr: 5e-7 # published
  warmup_steps: 5
  weight_decay: 0.0
eval:
  every: 25
