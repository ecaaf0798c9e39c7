# @package _global_
# For the sweep `horizon`, whose variants differ only in decoding: each seed runs a short form of the last stage of `make nano`.
defaults: [best_settle, _self_]

name: ablation
trainer:
  max_steps: 150
  engine: torch
