about: The four rules, from one page to four times the trained length.
setup: make nano
train: [+exp=ablation]
eval: [decoding.chunk_pages=0, decoding.draft=none] # in one piece, so that only the rule bounds the cache
variants:
  full: {train: [attention=full]}
  # SR-SWA's positions without its sparsity
  full_page2d: {train: [attention=full, attention.positions=page2d]}
  swa: {train: [attention=swa], baseline: rswa}
  rswa: {train: [attention=rswa]}
  srswa: {train: [attention=srswa], baseline: rswa}
seeds: [0, 1, 2]
pages: [1, 4, 16]
documents: 6
fewest_pages: 32
figures: [plain_edit, text_edit, kv_mb] # text_edit does not count a repeated paragraph
margin: 0.01
