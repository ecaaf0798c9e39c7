# @package _global_
# For the sweep `forks_anew`: a decoder that has never read serially learns the dialect hpd, with the pointer loss.
defaults: [nano_base, _self_]

name: ablation
model: outputs/nano/encoder/model
data: outputs/nano/prose
forks: false
trainer:
  max_steps: 1200
  save_every: 400
