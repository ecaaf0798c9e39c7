# @package _global_
# The model from which the ablations go on, in Unlimited-OCR's place. Under absolute positions a model is
# slow to learn which page it is on, and here that is paid for once. It inherits `objective: pointer`,
# which tells attention heads where to read, so every result that starts from this model has had that help.
defaults: [nano_base, _self_]

name: ablation_base
model: outputs/nano/base/model
data: outputs/nano/prose
split: train
trainer:
  max_steps: 2000
  lookahead: 8
optimizer:
  lr: 5e-3
