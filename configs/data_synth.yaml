defaults:
  - command
  - _self_
  - task: typeset # where the pages come from; a recipe chooses it

out: outputs/data
workers: null # processes; by default one a core. The result is the same for any number.
seed: 0

# How pages are joined into samples
single_share: 0.9 # of the samples; published for Unlimited-OCR, as are the next two
min_pages: 2 # in the other samples
max_pages: 50
max_tokens: null # fill those samples up to so many tokens, in place of drawing a page count
consecutive_share: 0.0 # of the documents, whose pages stay in order and keep their links
eval_share: 0.0 # of the documents, which go to the split `eval`
separator: <PAGE> # as in the checkpoints, or <page> as in the paper
model: null # whose tokens are counted, for max_tokens and the report; by default nano's, a token a byte

hydra:
  help:
    header: |
      Make a data set that `datasets.load_from_disk` opens, with a report.html in it.

        python -m data_synth +recipe=label inputs=FOLDER out=DIR

      Recipes (add --help to see the keys of one):
        label       label PDFs and images with PaddleOCR or a model
        import      read saved PaddleOCR JSON, benchmark ground truth, or a JSONL of images and Markdown
        a4, nano    typeset seeded content, or the Markdown files in inputs=
        quickstart  nano pages of prose only; smoke is a few of them
        join, long  merge data sets and join their pages anew, by page count or up to max_tokens
        curate      remove duplicates, filter, grade, relabel and balance a data set
        marathon    write the generated suite of long documents, in place of a data set
