# @package _global_
# Grows an ablation to the released size, on one node. Give it after +exp or +sweep. Every value is ours.
model: baidu/Unlimited-OCR
data: null
dialect: unlimited-2
context: 131072
trainer:
  max_steps: 1000
  save_every: 100
  row_tokens: 32768
  rows_per_step: 32
  lookahead: 256
  engine: auto
  precision: bf16
  fp32_gradients: true
  activation_checkpointing: true
parallel:
  ep: 8
cluster:
  gpus: 8
optimizer:
  name: adamw # Muon does not run with expert parallelism
  lr: 1e-4
  warmup_steps: 50
