# The keys and their defaults are in train/config.py.
defaults:
  - command
  - train_defaults
  - attention: keep
  - _self_

out: outputs/${name}-${hydra:runtime.choices.attention}

hydra:
  help:
    header: |
      Train a model on packed rows. It also runs under `torchrun --nproc-per-node N -m train ...`.

        python -m train +exp=smoke
        python -m train +exp=lora data=DIR
        python -m train +exp=srswa_128k dry_run=true
        python -m train +exp=srswa_128k +scale=nano trainer.max_steps=1
        python -m train -m +sweep=smoke    (with --help: the sweeps, and their keys)

      Experiments: rswa_32k, srswa_64k, srswa_128k and lora; HPD-Parsing's stages hpd_serial, hpd_fork
      and hpd_rl, and the same with nano_ in front; smoke; and the quickstart's stages nano_encoder,
      nano_base and nano_srswa. +scale=nano, after +exp, shrinks any of them to a CPU.
      attention=full|swa|rswa|srswa switches the rule; a null below keeps the model's own value.
