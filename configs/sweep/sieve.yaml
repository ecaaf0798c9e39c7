about: SR-SWA with one switch changed at a time, from a K that drops over half of a page.
setup: make nano
# A page of 273 image tokens touches 18 or 19 of nano's blocks, and 9 or 10 of the released model's.
train: [+exp=ablation, attention=srswa]
eval: [decoding.chunk_pages=0, decoding.draft=none]
variants:
  k8: {}
  k4: {train: [attention.top_k=4]}
  k20: {train: [attention.top_k=20]} # drops none
  no_page_gate: {train: [attention.page_gate=false]}
  # The bias is divided by sigma, so this leaves less than fp32 can add. The router then has no gradient.
  no_bias: {train: [attention.sigma=1e30]}
  window_16: {train: [attention.window=16]}
  window_256: {train: [attention.window=256]}
seeds: [0, 1, 2]
pages: [8]
documents: 8
figures: [plain_edit, text_edit, lost_page_rate, kv_mb]
margin: 0.01
