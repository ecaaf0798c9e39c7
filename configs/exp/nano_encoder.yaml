# @package _global_
# The base stage, first half: a random DeepEncoder learns the glyphs.
name: nano_encoder
data: outputs/quickstart/data
split: pages
freeze: [decoder]
objective: glyphs
trainer:
  max_steps: 600
  row_tokens: 2560
  lookahead: 1 # in the order drawn
optimizer:
  name: muon
  lr: 7e-3
  betas: [0.9, 0.98]
  hold: 0.4
