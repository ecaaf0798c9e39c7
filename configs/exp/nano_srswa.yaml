# @package _global_
# The papers' recipe: freeze the encoder, and continue the decoder under the new rule on multi-page rows.
defaults:
  - override /attention: srswa

name: nano_srswa
model: outputs/quickstart/base/model
data: outputs/quickstart/data
trainer:
  max_steps: 400
  row_tokens: 5120
  lookahead: 1 # in the order drawn
optimizer:
  lr: 2e-3
sieve: # as published
  distil_steps: 0
  bias_steps: 0
