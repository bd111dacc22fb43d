#!/bin/bash
# A whole download as one job: it runs the manager, submits the workers and cancels them at the end.
# Submit it from the folder that holds workers.sbatch, with FLOW-DC's environment active:
#
#   WORKERS=20 sbatch download.sbatch photos.parquet -o photos --upload s3://bucket/photos
#
# The arguments are flowdc-manager's. If the job runs out of time, submit it again to resume.

#SBATCH --job-name=flowdc-manager
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=24:00:00

set -euo pipefail
host=${MANAGER_HOST:-$(hostname)} port=${PORT:-9123}

password=$(mktemp "$PWD/flowdc-password.XXXXXX")
trap 'rm -f "$password"' EXIT
head -c 24 /dev/urandom | base64 >"$password"

workers=$(sbatch --parsable --array="1-${WORKERS:-8}" workers.sbatch "$host" "$port" "$password")
trap 'rm -f "$password"; scancel "${workers%%;*}"' EXIT

flowdc-manager "$@" --port "$port" --password-file "$password"
