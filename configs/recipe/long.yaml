# @package _global_
# Samples that fill a row of 64K tokens; for 128K, add max_tokens=131072. Name the model to train as model=.
defaults:
  - override /task: join

single_share: 0.0
max_tokens: 65536
max_pages: 1000
consecutive_share: 1.0
