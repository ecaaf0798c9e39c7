# @package _global_
# `make nano`, last stage: samples as long as a horizon chunk. Trained on four pages, the model reads the later
# pages of a chunk well, but often misses that one goes on with a paragraph.
defaults: [best_srswa, _self_]

name: best_settle
model: outputs/nano/srswa/model
data: [{path: outputs/nano/long, weight: 2}, {path: outputs/nano/prose, weight: 1}]
trainer:
  max_steps: 750
  row_tokens: 7680
optimizer:
  lr: 1e-3
  hold: 0.0
