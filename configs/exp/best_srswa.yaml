# @package _global_
# `make nano`, third stage.
defaults: [nano_srswa, _self_]

name: best_srswa
model: outputs/nano/base/model
data: [{path: outputs/nano/tables, weight: 3}, {path: outputs/nano/prose, weight: 1}]
objective: links
trainer:
  max_steps: 2000
optimizer:
  name: muon
  lr: 3e-3
  betas: [0.9, 0.98]
  hold: 0.3
