about: Two steps of a random model, which reads nothing. It only shows that a sweep runs.
train: [+exp=smoke, synthetic_pages=4, trainer.rows_per_step=1, trainer.max_steps=2, trainer.engine=torch]
variants:
  rswa: {train: [attention=rswa]}
  srswa: {train: [attention=srswa]}
  srswa_no_drafts: {train: [attention=srswa], eval: [decoding.draft=none]}
pages: [1]
documents: 2
