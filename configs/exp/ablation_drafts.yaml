# @package _global_
# For the sweep `drafts`: the single-page base model is given a draft block, and both learn together.
defaults: [nano_base, _self_]

name: ablation
model: outputs/nano/base/model
data: outputs/nano/prose
objective: next_token
mtp:
  depth: 9 # as in the paper's ablation
  gate: 0.3 # by default it follows from the loss, which the two weightings scale differently
trainer:
  max_steps: 400
  engine: torch
optimizer:
  lr: 4e-3
