# @package _global_
# For the sweep `horizon`, whose variants differ only in decoding: the model of `make nano`, as it is.
defaults: [ablation, _self_]

model: outputs/nano/model
data: outputs/nano/tables
trainer:
  max_steps: 0
