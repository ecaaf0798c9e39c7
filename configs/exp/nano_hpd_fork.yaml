# @package _global_
# HPD-Parsing's second stage for nano: the forked format, with P-MTP alongside.
defaults: [nano_hpd_serial, _self_]

name: nano_hpd_fork
model: outputs/hpd/serial/model
forks: true
trainer:
  max_steps: 1500
optimizer:
  lr: 3e-3
  hold: 0.2
