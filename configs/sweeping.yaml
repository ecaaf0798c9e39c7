# The root config of a sweep. The keys and their defaults are in train/sweeps/plan.py.
defaults: [command, sweeping_defaults, _self_]

out: outputs/sweeps/${sweep.name}
sweep:
  name: ${hydra:runtime.choices.sweep}

hydra:
  sweep:
    dir: ${out}/.hydra
  help:
    header: |
      Train and evaluate several versions of an experiment, and compare them in tables and plots.
      The same command resumes an interrupted sweep.

        ucr sweep smoke
        ucr sweep +exp=smoke attention.window=32,64,128 attention.top_k=4,12 'sweep.pages=[1]'
        ucr sweep rules model=DIR data=DIR sweep.side_by_side=2
        ucr sweep rules +scale=3b model=DIR data=DIR hydra/launcher=submitit_slurm ...

      `ucr sweep NAME` runs a file in configs/sweep/, and is short for `python -m train -m +sweep=NAME`.
      Without a name, the command line alone defines the sweep. The keys of `python -m train` apply to
      every training, and those of `python -m eval` to every evaluation. Values that are separated by
      commas form a grid. With sweep.method=random or bayes, Weights & Biases searches the grid.
