# @package _global_
# `make nano`: the quickstart's three stages and two more, longer, and on pages with tables, figures and cut items too.
defaults: [nano_encoder, _self_]

name: best_encoder
data:
  - {path: outputs/nano/tables, weight: 3}
  - {path: outputs/nano/prose, weight: 1}
  - {path: outputs/nano/turned, weight: 3} # each direction has glyphs of its own to learn
trainer:
  max_steps: 2500
