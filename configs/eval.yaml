defaults:
  - command
  - bench: marathon
  - _self_

model: null # a folder or a hub id; by default the newest trained model under outputs/
predictions: null # a folder of <document>.md: score these, and run no model
compare: null # [BEFORE,AFTER], the `out` of two runs: compare these, and score nothing
report: null # a sweep's folder, or its results.json: make its tables and plots, and score nothing
out: outputs/eval

device: null # by default a GPU if there is one; under torchrun, each rank's own
dtype: null # float32 or bfloat16; by default bfloat16 on CUDA, else float32
image_mode: null # Unlimited family: one view a page (base), or tiles too (gundam); by default the model's
blank_control: false # also give the model blank pages, and score that against the first document
page_by_page: false # give a multi-page model each page in a prompt of its own
decoding: # as the options of `ucr parse`
  chunk_pages: null # pages in a prompt; 0 is one piece; by default as suits the model (docs/decoding.md)
  reuse: true # start a horizon chunk from the KV of its border
  rereads: 2 # further passes over what is left of a page that was cut off
  no_repeat: 0 # ban repeated n-grams of this n; Baidu's scores use 35
  no_repeat_window: null # by default 128 tokens for one page, and 1024 for several
  max_forks: 256 # a page
  int8: false # on a CPU, multiply in 8 bits
  draft: auto # none, text, ocr or mtp. This key and those below change only speed and memory.
  batch: 16
  branches: 64
  memory_gb: null
  feature_cache: null # a folder that keeps the encoder's features

missing: official # a missing prediction is scored as `empty`, or left out (`skip`); official: as the bench does
workers: 1 # processes that score, and that typeset A4 documents for marathon

wandb:
  mode: offline # online needs an account; or disabled
  project: ucr
  group: null

hydra:
  help:
    header: |
      Decode a benchmark's documents and score them. Writes metrics.json, report.html and predictions/.
      The same command resumes, and under torchrun the ranks share the documents.

        python -m eval bench=marathon model=outputs/quickstart/model
        python -m eval bench=omnidocbench predictions=DIR
        python -m eval bench=folder bench.ground_truth=DIR model=ibm-granite/granite-docling-258M
        python -m eval 'compare=[outputs/base,outputs/tuned]'
        python -m eval report=outputs/sweeps/rules

      Benches: omnidocbench, mpdocbench, marathondocbench, marathon (generated), and folder (your own
      documents, each beside its reference <name>.md). With bench=NAME, this help shows that bench's keys.
