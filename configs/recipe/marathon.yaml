# @package _global_
defaults:
  - override /task: marathon
