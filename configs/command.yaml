# All Hydra commands share this file. They write only under `out`, so Hydra gets no folder or log of its own.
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
      These are the config keys, with their values for this command line. Set one as key=value.
      The manual explains each of them in docs/reference/config.md.

      $CONFIG
