about: granite-docling under SR-SWA with one switch changed at a time, on unseen prose. Only its routers are trained.
setup: make granite
train: [+exp=ablation_granite, 'model=outputs/granite/distilled/\${seed}/model']
eval:
  - bench=folder
  - bench.ground_truth=outputs/granite/excerpts
  - decoding.int8=true
  - decoding.feature_cache=outputs/granite/features
  - decoding.max_page_tokens=1500 # a page that repeats itself would run on to 8,192
variants:
  k12: {}
  k6: {train: [attention.top_k=6]}
  k64: {train: [attention.top_k=64]} # drops no block
  window_128: {train: [attention.window=128]}
  no_page_gate: {train: [attention.page_gate=false], eval: [decoding.chunk_pages=0]} # both pages in one prompt
  random_routers: {train: [model=ibm-granite/granite-docling-258M, sieve.distil_steps=0]}
seeds: [0, 1, 2]
figures: [text_edit, loop_rate, kv_mb]
margin: 0.01
