defaults:
  - command
  - attention: keep
  - _self_

name: train
out: outputs/${name}-${hydra:runtime.choices.attention} # the same command resumes the run in it
model: nano # a preset (random weights), a folder or a hub id
data: null # a data set from `python -m data_synth`
split: train # `pages` takes each page as a sample of its own
synthetic_pages: 0 # without `data`, typeset this many nano pages
seed: 0
freeze: [encoder] # with its projector, as in both papers
objective: next_token # glyphs and pointer are aids for nano's base stage

trainer:
  max_steps: 1000
  save_every: 200
  row_tokens: 32768 # samples are packed into rows of at most this length
  rows_per_step: 1 # over all ranks
  engine: auto # deepspeed if it is installed and the optimiser is AdamW, else torch
  zero_stage: 1
  precision: fp32 # or bf16
  kernels: auto # triton on CUDA, else tiled; reference is the dense oracle

optimizer:
  name: adamw # or muon
  lr: 1e-4 # published for Unlimited-OCR, with cosine decay; the other values are ours
  betas: [0.9, 0.95]
  weight_decay: 0.01
  clip: 1.0
  warmup_steps: 20
  hold: 0.0 # share of the run before the decay starts

wandb:
  mode: offline # online needs an account; or disabled
  project: ucr

hydra:
  help:
    header: |
      Train a model on packed rows. It also runs under `torchrun --nproc-per-node N -m train ...`.

        python -m train +exp=smoke
        python -m train +exp=nano_srswa model=BASE data=DIR attention=rswa attention.window=64

      Experiments: smoke, and the quickstart's stages nano_encoder, nano_base and nano_srswa.
      attention=full|swa|rswa|srswa switches the rule; a null below keeps the model's own value.
