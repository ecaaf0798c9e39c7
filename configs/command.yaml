# Shared by the three commands. They write only under `out`, so Hydra keeps no folder or log of its own.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  run:
    dir: .
  sweep:
    dir: outputs/multirun
    subdir: .
  output_subdir: null
  help:
    template: |
      ${hydra.help.header}
      The keys, with their values for this command line. Override any as key=value.

      $CONFIG
