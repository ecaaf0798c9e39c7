# `make docs` builds the manual into outputs/site/. It loads nothing from other hosts.
site_name: ucr
site_description: Train, run and evaluate long-document OCR models whose cost per token stays flat
site_dir: outputs/site
use_directory_urls: false # so that the pages open from a folder; search needs `mkdocs serve`

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            allow_inspection: false # read the source, and import nothing
            extensions: [scripts/manual/comments.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            members_order: [__all__, source]
            separate_signature: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true

hooks: [scripts/manual/source_links.py]
extra:
  source_pages: [CONTRIBUTING.md, CHANGELOG.md] # pages from outside docs/ that the nav lists, under source/

not_in_nav: reproduction/*/results.md # the sweeps' reports, to which reproduction.md links
nav:
  - Home: index.md
  - Concepts: concepts.md
  - Guides:
      - guides/convert-a-book.md
      - guides/fine-tune.md
      - guides/add-srswa.md
      - guides/cluster.md
      - guides/serve.md
      - guides/ablation.md
      - guides/extend.md
  - Reference:
      - Interfaces:
          - reference/cli.md
          - reference/config.md
          - reference/python.md
          - formats.md
          - store.md
      - Models and inference:
          - models.md
          - attention.md
          - decoding.md
          - check.md
          - serving.md
          - inspecting.md
          - kernels.md
      - Data:
          - data.md
          - datasets.md
          - labelling.md
          - importing.md
          - rendering.md
          - curation.md
          - corpus.md
      - Training:
          - training.md
          - hpd.md
          - scale.md
          - sweeps.md
      - Evaluation:
          - evaluation.md
          - scoring.md
          - olmocr-bench.md
  - Results:
      - reproduction.md
      - retrofit.md
      - marathon.md
      - performance.md
  - Contributing:
      - source/CONTRIBUTING.md
      - development.md
      - gpu.md
      - source/CHANGELOG.md
