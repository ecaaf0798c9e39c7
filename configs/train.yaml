defaults:
  - command
  - attention: keep
  - _self_

name: train
out: outputs/${name}-${hydra:runtime.choices.attention} # the same command resumes the run in it
model: nano # a preset (random weights), a folder, a hub id or granite-srswa
dialect: null # unlimited-1, unlimited-2, hpd or doctags-links, with its prompt and tokens; null keeps the model's
forks: null # the dialect hpd with a child for each block (true), or in one sequence (false); null keeps the model's
context: null # raises the model's context to so many tokens
data: null # a data set from `python -m data_synth`, or a list: '[{path:A,weight:3},{path:B,weight:1}]'
split: train # `pages` takes each page as a sample of its own
tags: [] # train only on samples that have a page with one of these, such as 'difficulty:hard'
synthetic_pages: 0 # without `data`, typeset this many nano pages
synthetic_mix: short # 1 to 3 pages a sample; or v1, or long (one fills a row), with as many pages as they need
seed: 0
# encoder (= vision + projector); decoder, or its embeddings, attention, routers, mlp, gates, experts and head; mtp
freeze: [encoder] # as in both papers
objective: next_token # or grpo; glyphs, pointer and links are aids for nano
link_weight: 1.0 # in the loss, of the rare marks of the dialect doctags-links
export: false # also write out/export/, in the released format
dry_run: false # only print the parameters, the layout and an estimate of the memory

trainer:
  max_steps: 1000 # 0 only distils any new routers, and writes the model under its new rule
  save_every: 200
  keep_checkpoints: 1
  row_tokens: 32768 # samples are packed into rows of at most this length
  rows_per_step: 1 # over all ranks
  lookahead: 256 # samples from which the packer chooses
  engine: auto # deepspeed if it is installed and the optimiser is AdamW, else torch
  zero_stage: 1
  precision: fp32 # or bf16
  fp32_gradients: false # in bf16 under DeepSpeed, add up gradients in fp32; plain PyTorch always does
  activation_checkpointing: false
  feature_cache: null # a folder in which to keep a frozen encoder's features
  kernels: auto # triton on CUDA, else tiled; reference is the dense oracle

parallel: # the two kinds of group may overlap: 2 and 2 run on two ranks
  ep: 1 # ranks that share the experts
  sp: 1 # ranks that share a row

cluster: # what a recipe is meant for, and what a dry run assumes
  gpus: 0
  memory_gb: 80

optimizer:
  name: adamw # or muon
  lr: 1e-4 # published for Unlimited-OCR, with cosine decay; the other values are ours
  betas: [0.9, 0.95]
  weight_decay: 0.01
  clip: 1.0
  warmup_steps: 20
  hold: 0.0 # share of the run before the decay starts

sieve: # SR-SWA only
  anneal_from: null # K at the first step, from which it falls geometrically to attention.top_k
  anneal_steps: 1000
  controller: false # tune each layer's scale, so that K blocks have a prior above zero
  # New routers of a trained model first learn from its own attention. 0 and 0 give the published schedule.
  distil_steps: 300 # for each router
  distil_samples: 16
  bias_steps: 1000 # over which the bias of new routers then grows from nothing

lora:
  rank: 0 # 0 trains the weights themselves
  alpha: 32
  mlp: true # adapt the dense and shared MLPs, beside the attention
  experts: false # adapt the routed experts too
  new_tokens: rows # if tokens are added, train their rows, or `all` of the embeddings and the head
  rows_lr_scale: 1.0 # times optimizer.lr, for those rows
  dtype: float32 # of out/adapter/; float16 halves it

mtp: # the draft block of P-MTP. It learns with the decoder, or alone under freeze=[encoder,decoder].
  depth: null # K, the tokens that it learns to draft; null keeps the model's, and 0 removes the block
  mlp_size: null # of a new block; by default the decoder's
  gate: null # drafting goes on while a chain is likelier than this; by default it is set from the final loss
  lr_scale: 1.0 # times optimizer.lr; the P-MTP paper has 5

grpo: # objective=grpo. A row is then the readings of one case, and trainer.row_tokens limits the case.
  group: 8 # readings of each case
  temperature: 1.0
  cdm: true # reward formulas by CDM where TeX is installed; otherwise by edit distance
  weights: {layout: 1.0, count: 1.0, text: 1.0, table: 1.0, formula: 1.0} # of the advantages

eval: # by generation: before the first step, every so many, and after the last
  every: 0
  data: null # by default the split `eval` of `data`
  samples: 16
  max_pages: 4 # of each

wandb:
  mode: offline # online needs an account; or disabled
  project: ucr
  group: null

hydra:
  help:
    header: |
      Train a model on packed rows. It also runs under `torchrun --nproc-per-node N -m train ...`.

        python -m train +exp=smoke
        python -m train +exp=lora data=DIR
        python -m train +exp=srswa_128k dry_run=true
        python -m train +exp=srswa_128k +scale=nano trainer.max_steps=1
        python -m train -m +sweep=smoke    (with --help: the sweeps, and their keys)

      Experiments: rswa_32k, srswa_64k, srswa_128k and lora; HPD-Parsing's stages hpd_serial, hpd_fork
      and hpd_rl, and the same with nano_ in front; smoke; and the quickstart's stages nano_encoder,
      nano_base and nano_srswa. +scale=nano, after +exp, shrinks any of them to a CPU.
      attention=full|swa|rswa|srswa switches the rule; a null below keeps the model's own value.
