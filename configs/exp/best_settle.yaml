# @package _global_
# `make nano`, last stage. What is still wrong by now is rare: a skip, a repeat, or a missed cut.
defaults: [best_srswa, _self_]

name: best_settle
model: outputs/nano/srswa/model
seed: 1 # another order of the samples
trainer:
  max_steps: 1000
optimizer:
  lr: 1.5e-3
  hold: 0.0
