# @package _global_
# `make granite-srswa`: granite-docling learns to read several pages under SR-SWA, and to mark what a break cuts.
defaults:
  - override /attention: srswa

name: granite_srswa
model: ibm-granite/granite-docling-258M
data: outputs/granite-srswa/joined
dialect: doctags-links
link_weight: 16 # there is one mark to thirty plain newlines, and unweighted the model seldom dares one
freeze: [encoder, routers] # the routers stay as they were distilled
attention:
  window: 256 # in training. The Makefile widens it to 512, so that a long paragraph keeps its box in view.
  router_dim: 64
  sigma: 1e30 # no bias: the model has no use for one, and the routers do not learn through it
sieve:
  distil_samples: 24
lora:
  rank: 16
  mlp: false # the change is one of attention, and the adapter must stay under 10 MB
  rows_lr_scale: 20 # <continues> has under twenty examples to learn from
  dtype: float16
trainer:
  max_steps: 54
  save_every: 9
  row_tokens: 5120
  lookahead: 1
  engine: torch
  feature_cache: outputs/granite-srswa/features
optimizer:
  lr: 3e-4
  warmup_steps: 4
  weight_decay: 0
