defaults:
  - command
  - bench: marathon
  - _self_

model: null # a folder or a hub id; by default the newest trained model under outputs/
predictions: null # a folder of <document>.md: score these, and run no model
out: outputs/eval
device: null # by default a GPU if there is one
blank_control: false # also give the model blank pages, and score that against the first document

hydra:
  help:
    header: |
      Decode a benchmark's documents and score them. Writes metrics.json, report.html and predictions/.

        python -m eval bench=marathon model=outputs/quickstart/model
        python -m eval bench=marathon predictions=outputs/eval/predictions

      Benches: marathon (generated nano documents).
