#!/bin/bash
# A Gemmwise worker on one GPU. Arguments after the script's name go to `gemmwise worker`.
#
#   GEMMWISE_URL=https://gemmwise.example.com sbatch --array=1-8 deploy/worker.sbatch
#
#SBATCH --job-name=gemmwise-worker
#SBATCH --nodes=1
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
# Two minutes before the limit, so that the lease is handed back. B: signals this very process.
#SBATCH --signal=B:TERM@120

set -euo pipefail

: "${GEMMWISE_URL:?set it to the URL of the server}"
# From a file, since Slurm keeps a copy of the environment that a job was submitted with.
GEMMWISE_TOKEN=$(<"${GEMMWISE_TOKEN_FILE:-$HOME/.config/gemmwise/worker-token}")
export GEMMWISE_TOKEN

# Every job sees its GPU as number 0, so the name takes the node's own numbering.
exec gemmwise worker --name "$SLURMD_NODENAME-gpu$SLURM_JOB_GPUS" --exit-when-idle 300 "$@"
