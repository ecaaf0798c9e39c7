# @package _global_
defaults:
  - override /task: render
