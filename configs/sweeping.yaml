# What `python -m train +sweep=NAME` composes. Each file of sweep/ fills in the keys under `sweep`.
defaults: [command, _self_]

out: outputs/sweeps/${sweep.name} # the same command goes on in it
dry_run: false # only check and list the trials, and write out/wandb.yaml

sweep:
  name: ${hydra:runtime.choices.sweep}
  about: "" # heads the report
  setup: null # the command that makes its model and data
  train: [] # overrides of `python -m train`, for every variant
  eval: [] # and of `python -m eval`
  # Each has its own `train` and `eval`. Those that train alike share a model. The first is the baseline.
  variants: {}
  seeds: [0]
  pages: [] # lengths of marathon's documents, each evaluated apart; with none, the bench stays as it is
  documents: 6 # of each length
  fewest_pages: 0 # a short length gets more documents, until it has so many pages
  figures: [text_edit, step_ms, kv_mb] # of the report, which compares the first with the baseline's
  trial: null # run only this one
  side_by_side: 1 # trials at a time on this machine
  ranks: null # of each trial, on one node; by default its cluster.gpus, or one

hydra:
  sweep:
    dir: ${out}/.hydra
  help:
    header: |
      Train and evaluate each trial of a sweep, and tabulate them. The same command goes on where it stopped.

        python -m train -m +sweep=smoke
        python -m train -m +sweep=rules model=DIR data=DIR sweep.side_by_side=2
        python -m train -m +sweep=rules +scale=3b model=DIR data=DIR hydra/launcher=submitit_slurm ...

      Sweeps: smoke, and the ablations rules, sieve, horizon, repeats, forks and granite.
      Keys of `python -m train` reach every training, and those of `python -m eval` every evaluation.
