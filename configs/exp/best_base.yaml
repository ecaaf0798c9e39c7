# @package _global_
# `make nano`, second stage.
defaults: [nano_base, _self_]

name: best_base
model: outputs/nano/encoder/model
data: [{path: outputs/nano/tables, weight: 3}, {path: outputs/nano/prose, weight: 1}]
trainer:
  max_steps: 3500
