# The keys and defaults of a task are in its class `Settings`, in the module that data_synth/tasks.py names.
defaults:
  - command
  - task: typeset # A recipe may choose another task.
  - _self_

hydra:
  help:
    header: |
      Make a data set for training. It opens with `datasets.load_dataset`, and its report.html shows
      sample pages with their labels.

        python -m data_synth +recipe=label inputs=FOLDER out=DIR

      +recipe=NAME chooses where the pages come from, and this help then shows that recipe's keys.
        label        Labels PDFs and images from their text layer, with PaddleOCR or with a model.
        import       Imports PaddleOCR's results, a benchmark's ground truth, or images with Markdown.
        render       Typesets your Markdown or HTML, which gives exact labels.
        a4, nano     Typeset generated text on A4 pages, or on small pages for the toy model nano.
        quickstart   Generates toy pages of prose. The recipe smoke generates only a few.
        notes, hard  Generate the toy pages on which `make hpd` trains.
        join, long   Merge data sets, and regroup their pages into samples by page or token count.
        curate       Removes duplicates and bad labels, and grades, relabels and balances the pages.
        pack         Copies a joined or curated data set with its images, so that it stands alone.
        marathon     Writes the marathon benchmark's long documents, in place of a data set.
