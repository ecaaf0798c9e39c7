# What `python -m train +sweep=NAME` composes. The keys and their defaults are in train/sweeps/plan.py.
defaults: [command, sweeping_defaults, _self_]

out: outputs/sweeps/${sweep.name}
sweep:
  name: ${hydra:runtime.choices.sweep}

hydra:
  sweep:
    dir: ${out}/.hydra
  help:
    header: |
      Train and evaluate each trial of a sweep, and tabulate them. The same command goes on where it stopped.

        python -m train -m +sweep=smoke
        ucr sweep +exp=smoke attention.window=32,64,128 attention.top_k=4,12 'sweep.pages=[1]'
        python -m train -m +sweep=rules model=DIR data=DIR sweep.side_by_side=2
        python -m train -m +sweep=rules +scale=3b model=DIR data=DIR hydra/launcher=submitit_slurm ...

      Sweeps: grid, which has only what you give it; smoke; and the ablations in configs/sweep/.
      Keys of `python -m train` reach every training, and those of `python -m eval` every evaluation.
      Values with commas between make a grid. With sweep.method=random or bayes, W&B searches it.
