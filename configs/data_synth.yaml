# Each task's keys and their defaults are its class `Settings`, in the module that data_synth/tasks.py names.
defaults:
  - command
  - task: typeset # where the pages come from; a recipe chooses it
  - _self_

hydra:
  help:
    header: |
      Make a data set that `datasets.load_dataset` opens, with a report.html in it.

        python -m data_synth +recipe=label inputs=FOLDER out=DIR

      Recipes (add --help to see the keys of one):
        label       label PDFs and images from their own text, with PaddleOCR or with a model
        import      read saved PaddleOCR JSON, benchmark ground truth, or a JSONL of images and Markdown
        render      typeset Markdown or HTML, from files or a data set, with exact labels
        a4, nano    typeset seeded content, or the Markdown files in inputs=
        quickstart  nano pages of prose only; smoke is a few of them
        notes, hard nano pages on which `make hpd` trains forks
        join, long  merge data sets and join their pages anew, by page count or up to max_tokens
        curate      remove duplicates, filter, grade, relabel and balance a data set
        pack        copy a joined or curated set with its images, so that it needs no other set
        marathon    write the suite of long documents, in place of a data set
