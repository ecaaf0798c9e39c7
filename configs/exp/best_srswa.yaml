# @package _global_
# `make nano`, fourth stage, on several pages and with the papers' objective alone. A sample's last page never says
# that an item goes on, whatever it shows, so the samples are long enough for that page to be one of many.
defaults: [nano_srswa, _self_]

name: best_srswa
model: outputs/nano/routers/model
data: [{path: outputs/nano/tables, weight: 3}, {path: outputs/nano/prose, weight: 1}]
freeze: [encoder, routers] # the next-token loss alone teaches the routers little
trainer:
  max_steps: 2000
  row_tokens: 5632
  lookahead: 8
optimizer:
  name: muon
  lr: 2e-3
  betas: [0.9, 0.98]
  hold: 0.3
