about: The four rules, from one page to far beyond the trained length.
setup: make nano
train: [+exp=ablation]
# In one piece, without drafts and in equal batches, so that a step's time depends only on rule and length.
eval: [decoding.chunk_pages=0, decoding.draft=none, decoding.batch=2]
variants:
  full: {train: [attention=full]}
  full_page2d: {train: [attention=full, attention.positions=page2d]} # SR-SWA's positions without its sparsity
  swa: {train: [attention=swa]}
  rswa: {train: [attention=rswa]}
  srswa: {train: [attention=srswa]}
  srswa_chunks: {train: [attention=srswa], eval: [decoding.chunk_pages=10]} # as released
seeds: [0, 1, 2]
pages: [1, 4, 24]
documents: 2
fewest_pages: 24
figures: [text_edit, plain_edit, step_ms, kv_mb] # text_edit does not count a repeated paragraph
