# @package _global_
# The rest of nano's second stage. So small a decoder reads better once the deepest drafts stop competing for it.
defaults: [nano_hpd_fork, _self_]

name: nano_hpd_settle
model: outputs/hpd/fork/model
seed: 1
mtp:
  depth: 2
trainer:
  max_steps: 1200
optimizer:
  lr: 2e-3
