# @package _global_
# For the sweep `forks`: single pages in the dialect hpd, as in HPD-Parsing, under the base model's own rule.
defaults: [ablation, _self_]

split: pages
forks: false
mtp:
  depth: 2
trainer:
  max_steps: 800
