# @package _global_
# The model from which the ablations go on, in Unlimited-OCR's place: the base model learns to read several pages
# under R-SWA, with the papers' objective alone. Under absolute positions a model is slow to learn which page it is
# on, and here that is paid for once.
defaults: [nano_base, _self_]

name: ablation_base
model: outputs/nano/base/model
data: outputs/nano/prose
split: train
objective: next_token
trainer:
  max_steps: 2000
  lookahead: 8
optimizer:
  lr: 5e-3
