# @package _global_
# Fine-tuning on one GPU, without DeepSpeed, under the model's own rule. No value here is published: all are ours.
name: lora
model: baidu/Unlimited-OCR-2
export: true
trainer:
  max_steps: 500
  row_tokens: 16384
  rows_per_step: 2
  save_every: 100
  engine: torch
  precision: bf16
  activation_checkpointing: true
cluster:
  gpus: 1
  memory_gb: 24
optimizer:
  lr: 2e-4
lora:
  rank: 16
eval:
  every: 100
  samples: 8
