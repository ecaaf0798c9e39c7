# @package _global_
# For the sweep `granite_sieve`: granite-docling is switched to SR-SWA, and only its routers learn, by distillation.
defaults: [granite_srswa, _self_]

name: ablation
data: outputs/granite/labelled
split: pages
attention:
  window: 512
sieve:
  distil_samples: 12
trainer:
  max_steps: 0
  precision: bf16
  feature_cache: outputs/granite/features
