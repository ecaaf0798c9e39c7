# @package _global_
# HPD-Parsing's first stage for the quickstart's model: the hpd dialect in one sequence, with P-MTP alongside.
name: nano_hpd_serial
model: outputs/quickstart/model
data: [{path: outputs/hpd/notes, weight: 3}, {path: outputs/quickstart/data, weight: 1}]
dialect: hpd
forks: false
mtp:
  depth: 4
trainer:
  max_steps: 1000
  row_tokens: 2560
  lookahead: 8
optimizer:
  name: muon
  lr: 4e-3
  betas: [0.9, 0.98]
  hold: 0.4
