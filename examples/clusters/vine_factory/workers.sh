#!/bin/bash
# Keep a number of workers running, and replace those that the scheduler ends. Stop it with Ctrl-C.
#
#   WORKERS=20 ./workers.sh slurm MANAGER_HOST 9123 OUT/.flowdc/password
#
# The first argument is vine_factory's batch type: slurm, condor, uge, pbs, lsf, local, ...
# Arguments after the fourth go to vine_factory, as in --batch-options="--partition=short".

set -euo pipefail
usage="usage: workers.sh BATCH_TYPE MANAGER_HOST PORT PASSWORD_FILE [FACTORY_OPTION...]"
batch_type=${1:?$usage} host=${2:?$usage} port=${3:?$usage} password=${4:?$usage}
workers=${WORKERS:-8}

# The factory reports to a public catalog server unless it is given another: this one is nowhere.
# The scratch folder must be on a disk that the nodes share, except with HTCondor.
exec vine_factory --batch-type="$batch_type" --ssl --password="$password" \
    --catalog=127.0.0.1:9 --scratch-dir="$PWD/flowdc-factory" \
    --min-workers="$workers" --max-workers="$workers" --workers-per-cycle="$workers" \
    --cores=2 --memory=3000 --disk=12000 \
    "${@:5}" "$host" "$port"
