#!/bin/bash
# The manager as a job, for a site that ends long processes on its head node. With FLOW-DC's
# environment active, give it the arguments of flowdc-manager:
#
#   sbatch manager.sbatch photos.parquet -o photos --workers 50 --batch-options "--account=lab"
#
# Three minutes before its time limit it stops the download and queues itself again, so it lasts
# until the download ends. The site must allow `scontrol requeue`, and sbatch on its nodes.

#SBATCH --job-name=flowdc-manager --cpus-per-task=2 --mem=8G --time=24:00:00
#SBATCH --signal=B:USR1@180 --requeue --open-mode=append

flowdc-manager "$@" --batch slurm &
manager=$!

trap 'kill "$manager"; wait "$manager"; exit' TERM
trap 'kill "$manager"; wait "$manager"; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$manager"
