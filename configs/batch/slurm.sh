#!/usr/bin/env bash
#SBATCH --job-name=rinr
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=04:00:00

# A batch as a Slurm array, one job to a task, and then a last task that writes the tables. The lines above are what
# each task gets. Run it on a login node, in a folder that all nodes share, with rinr on the PATH and any keys exported:
#   configs/batch/slurm.sh FILE [--out DIR] [--gpus N]
# The same command resumes. This has not been run on a real Slurm.
set -euo pipefail

case ${1:-} in
--array-task) exec rinr batch "${@:2}" --job "$SLURM_ARRAY_TASK_ID" ;;
--last-task) exec rinr batch "${@:2}" ;; # also goes on with any job that failed or ran out of time
esac

jobs=$(rinr batch "$@" --count)
array=$(sbatch --parsable --array="1-$jobs" "$0" --array-task "$@")
sbatch --dependency="afterany:${array%%;*}" "$0" --last-task "$@" # --parsable may add ";CLUSTER"
