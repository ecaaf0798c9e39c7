about: Runs of four identical pages, in which a model has only positions to keep its place by.
setup: make nano
train: [+exp=ablation]
eval: [decoding.chunk_pages=0, decoding.draft=none]
variants:
  rswa: {train: [attention=rswa]}
  rswa_repeated: {train: [attention=rswa], eval: [bench.repeats=4]}
  srswa: {train: [attention=srswa]}
  srswa_repeated: {train: [attention=srswa], eval: [bench.repeats=4], baseline: srswa}
seeds: [0, 1, 2]
pages: [4]
documents: 12
figures: [plain_edit, text_edit, lost_page_rate, forced_per_page]
margin: 0.01
