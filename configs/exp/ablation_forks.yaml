# @package _global_
# For the sweep `forks`: single pages in the dialect hpd, as in HPD-Parsing, under the base model's own rule.
defaults: [ablation, _self_]

split: pages
forks: false
mtp:
  depth: 2
  gate: 0.3 # after so short a training, the paper's formula gives 1, and nothing is drafted
trainer:
  max_steps: 800
