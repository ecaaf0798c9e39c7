# @package _global_
# HPD-Parsing's second stage: the forked format, on 100,000 pages from `python -m data_synth +recipe=curate`.
defaults: [hpd_serial, _self_]

name: hpd_fork
model: outputs/hpd_serial-keep/model
forks: true # published
export: true
trainer:
  max_steps: 800 # one epoch, at the published 128 a step
  save_every: 100
optimizer:
  lr: 1e-5 # published
  warmup_steps: 40
eval:
  every: 100
