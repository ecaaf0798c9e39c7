defaults:
  - command
  - _self_

out: outputs/data
seed: 0
pages: 1000
blank_share: 0.02 # of the pages, so that a model learns to write nothing
single_share: 0.9 # of the samples; published for Unlimited-OCR, as are the next two
min_pages: 2
max_pages: 50

hydra:
  help:
    header: |
      Typeset pages and join them into samples, as a data set that `datasets.load_from_disk` opens.

        python -m data_synth +recipe=nano out=outputs/data

      Recipes: nano (the quickstart's data), smoke (a few pages).
