#!/bin/bash
# One worker for each element of a job array, for a manager that is already running:
#
#   sbatch --array=1-20 workers.sbatch MANAGER_HOST 9123 OUT/.flowdc/password
#
# vine_worker must be on the PATH, and the password file on a disk that the nodes share.
# SLURM passes your environment on, so exported cloud credentials reach the workers.

#SBATCH --job-name=flowdc-worker
#SBATCH --cpus-per-task=2
#SBATCH --mem=3G
#SBATCH --time=12:00:00

set -euo pipefail
usage="usage: sbatch workers.sbatch MANAGER_HOST PORT PASSWORD_FILE"
host=${1:?$usage} port=${2:?$usage} password=${3:?$usage}

# vine_worker would otherwise offer the whole node, not this job's share of it.
exec vine_worker --ssl --password="$password" \
    --cores="$SLURM_CPUS_PER_TASK" --memory="$SLURM_MEM_PER_NODE" \
    --workspace="${TMPDIR:-/tmp}/flowdc-worker-$SLURM_JOB_ID" \
    --timeout=600 "$host" "$port"
