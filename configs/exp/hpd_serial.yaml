# @package _global_
# HPD-Parsing's first stage: whole pages in one sequence, with P-MTP alongside. A value marked "published" is
# from its paper, and one marked "released" from its checkpoint. Every other value is ours.
name: hpd_serial
model: OpenGVLab/InternVL3_5-1B # published
dialect: hpd
forks: false # published
split: pages
mtp:
  depth: 6 # released, as the length of its drafts
trainer:
  row_tokens: 16000 # published, as the longest sample
  # Published: 2.8 million pages, 128 a step. We estimate that these rows match, and take one epoch.
  max_steps: 22000
  rows_per_step: 56
  save_every: 500
  keep_checkpoints: 2
  zero_stage: 1 # published
  precision: bf16 # published
  fp32_gradients: true
  activation_checkpointing: true
cluster:
  gpus: 8 # published: A800
optimizer:
  lr: 1e-4 # published
  warmup_steps: 200
eval:
  every: 1000
