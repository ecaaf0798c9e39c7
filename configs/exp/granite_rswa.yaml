# @package _global_
# Unlimited-OCR's recipe on real weights: granite-docling goes on under R-SWA, with its encoder frozen.
defaults:
  - override /attention: rswa

name: granite_rswa
model: ibm-granite/granite-docling-258M
data: outputs/granite/labelled # pages that the model labelled itself, under full attention
split: pages
freeze: [encoder, embeddings, head] # a few pages hold too little of the vocabulary
attention:
  window: 128
trainer:
  max_steps: 60
  save_every: 20
  row_tokens: 2560 # one page
  lookahead: 1
  engine: torch
  precision: bf16
  feature_cache: outputs/granite/features
optimizer:
  lr: 5e-5
  warmup_steps: 5
