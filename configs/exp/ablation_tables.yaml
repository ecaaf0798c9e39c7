# @package _global_
# For the sweep `horizon`. The base model has seen no table and no cut item, so it needs more steps.
defaults: [ablation, _self_]

data: outputs/nano_tables # from `python -m data_synth +recipe=nano`
trainer:
  max_steps: 800
  row_tokens: 3584 # a page of tables is longer than one of prose
