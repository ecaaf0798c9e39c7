# @package _global_
defaults:
  - override /task: label

consecutive_share: 1.0
eval_share: 0.05
