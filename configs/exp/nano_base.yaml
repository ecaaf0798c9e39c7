# @package _global_
# The base stage, second half: the decoder learns to read single pages. The result stands in for DeepSeek-OCR.
defaults:
  - override /attention: rswa

name: nano_base
model: outputs/quickstart/encoder/model
data: outputs/quickstart/data
split: pages
objective: pointer
trainer:
  max_steps: 1400
  row_tokens: 2560
  lookahead: 1 # in the order drawn
optimizer:
  name: muon
  lr: 8e-3
  betas: [0.9, 0.98]
  hold: 0.4
