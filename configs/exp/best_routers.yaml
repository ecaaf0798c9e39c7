# @package _global_
# `make nano`, third stage, and the last on single pages. The pointer loss also tells the new routers which block
# holds the next character. From the next-token loss alone, they select little better than by chance.
defaults: [best_base, _self_, {override /attention: srswa}]

name: best_routers
model: outputs/nano/base/model
attention:
  top_k: 9 # of the 18 or 19 blocks that a page touches
  router_dim: 96
  scale: 16.0
trainer:
  max_steps: 1500
optimizer:
  lr: 5e-3
sieve:
  distil_steps: 0
  bias_steps: 0
