# The keys and their defaults are in eval/config.py, and each bench's in its file under eval/benches/.
defaults:
  - command
  - bench: marathon
  - eval_defaults
  - _self_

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

      Benches: omnidocbench, mpdocbench, marathondocbench, olmocr, marathon (long works), and folder (your own
      documents, each beside its reference <name>.md). With bench=NAME, this help shows that bench's keys.
