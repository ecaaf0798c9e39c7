# @package _global_
defaults:
  - override /task: curate
