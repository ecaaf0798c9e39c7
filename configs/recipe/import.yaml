# @package _global_
defaults:
  - override /task: import

consecutive_share: 1.0
eval_share: 0.05
