# The keys and their defaults are in eval/config.py, and each bench's in its file under eval/benches/.
defaults:
  - command
  - bench: marathon
  - eval_defaults
  - _self_

hydra:
  help:
    header: |
      Evaluate a model on a benchmark, and write metrics.json, report.html and predictions/ to `out`.
      The same command resumes an interrupted run. Under torchrun, the ranks share the documents.

        python -m eval bench=marathon model=outputs/quickstart/model
        python -m eval bench=omnidocbench predictions=DIR
        python -m eval bench=folder bench.ground_truth=DIR model=ibm-granite/granite-docling-258M
        python -m eval 'compare=[outputs/base,outputs/tuned]'
        python -m eval report=outputs/sweeps/rules

      bench=NAME chooses the benchmark, and this help then shows its keys. The published benchmarks are
      omnidocbench, mpdocbench, marathondocbench and olmocr. bench=marathon is ucr's own suite of long
      documents. bench=folder scores your own documents, each against its correct Markdown in NAME.md.
