# @package _global_
# For the sweep `forks`: the single-page base model learns the dialect hpd, as in HPD-Parsing.
defaults: [ablation, _self_]

model: outputs/nano/base/model
split: pages
forks: false
trainer:
  max_steps: 800
  save_every: 400
