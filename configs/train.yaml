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
      Train or fine-tune a model. The same command resumes an interrupted run. For several GPUs,
      launch it as `torchrun --nproc-per-node N -m train ...`.

        python -m train +exp=smoke
        python -m train +exp=lora data=DIR
        python -m train +exp=srswa_128k dry_run=true
        python -m train +exp=srswa_128k +scale=nano trainer.max_steps=1

      +exp=NAME chooses an experiment from configs/exp/. These are the main ones:
        smoke                          Tests the installation in a few seconds, on generated data.
        lora                           Fine-tunes with LoRA on one GPU.
        granite_srswa                  Fine-tunes granite-docling to use SR-SWA.
        rswa_32k                       Follows the recipe of Unlimited-OCR.
        srswa_64k, srswa_128k          Follow and extend the recipe of Unlimited-OCR-2.
        hpd_serial, hpd_fork, hpd_rl   Follow the three stages of HPD-Parsing.

      Add +scale=nano after +exp to shrink an experiment to a toy model that trains on a CPU.
      attention=full, swa, rswa or srswa switches the attention rule. A key under `attention` that is
      null keeps the model's own value. To compare several settings, see `ucr sweep --help`.
