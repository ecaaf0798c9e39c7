# @package _global_
# Shrinks an experiment to a CPU and keeps its row length. Give it after +exp.
model: nano
data: null
tags: []
synthetic_pages: 64
trainer:
  rows_per_step: 1
  precision: fp32
dialect: null
parallel:
  ep: 1
  sp: 1
cluster:
  gpus: 0
eval:
  samples: 2
  max_pages: 1
