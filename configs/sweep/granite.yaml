about: granite-docling on unseen pages of prose, under full attention and under a window of 128, before and after tuning.
setup: make granite
train: [+exp=granite_rswa]
eval: [bench=folder, bench.ground_truth=outputs/granite/unseen, bench.cdm=false, dtype=bfloat16]
variants:
  full: {train: [attention=full, trainer.max_steps=0]}
  untuned: {train: [trainer.max_steps=0]}
  tuned: {}
figures: [plain_edit, loop_rate, kv_mb]
margin: 0.01
