#!/usr/bin/env bash
# From the checkout, with out= and data= on a file system that all nodes share:
#   sbatch --nodes=16 scripts/train.sbatch +exp=srswa_128k data=DIR out=DIR
# Submitting the same line again, on any number of nodes that fits the layout, resumes the run.
#SBATCH --job-name=ucr
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@600
set -euo pipefail

source "${VENV:-.venv}/bin/activate"
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Ten minutes before the time limit, Slurm sends SIGTERM. Plain torchrun would kill the ranks 30 seconds
# later, which is too soon for them to finish their step and save.
# If a rank fails, the others end by themselves; --kill-on-bad-exit covers a failure before they have met.
# It cannot cut the save short, since no rank exits until the checkpoint is complete.
srun --kill-on-bad-exit=1 python -m ucr.runtime.torchrun \
  --nnodes="$SLURM_NNODES" --nproc-per-node="${SLURM_GPUS_ON_NODE:-gpu}" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$first_node:29500" \
  -m train "$@"
