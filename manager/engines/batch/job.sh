# One worker, as a scheduler's job. job.py puts the variables above this line.
# It runs in a folder that has vine_worker, pwfile and setup.sh.

job=${SLURM_JOB_ID:-$HOSTNAME-$$}
[[ -w $folder ]] && exec >>"$folder/$job.log" 2>&1

# Where the node shares the manager's disk, the manager reads this file and tells the user.
fail() {
    echo "$1" >&2
    printf '%s\n%s\n' "${SLURMD_NODENAME:-$HOSTNAME}" "$1" >"$folder/$job.draft" &&
        mv "$folder/$job.draft" "$folder/$job.fault"
    exit 1
}

reaches() { timeout 5 bash -c '</dev/tcp/"$0"/"$1"' "$1" "$2" 2>/dev/null; }

# A head node has several addresses, and its name often leads to one that the nodes cannot reach.
find_manager() {
    local deadline=$((SECONDS + patience)) closed="ports $port and $control_port"
    while ((SECONDS < deadline)); do
        for manager in $addresses; do
            if reaches "$manager" "$port"; then
                reaches "$manager" "$control_port" && return
                closed="the second port, $control_port,"
            elif reaches "$manager" "$control_port"; then
                closed="the first port, $port,"
            fi
        done
        sleep 1
    done
    fail "it cannot reach $closed of the manager (${addresses// /, }). Have the ports opened, \
name open ones with --port, or run the manager as a job"
}

make_scratch() {
    local root=${TMPDIR:-/tmp} remedy="Set TMPDIR in a --worker-setup file"
    # Files in a RAM disk would count against the job's memory.
    [[ $(stat -f -c %T "$root") == tmpfs && -w $folder ]] && root=$folder
    scratch=$(mktemp -d "$(realpath -m "$root")/flowdc-worker-XXXXXX") ||
        fail "it cannot write to its scratch disk, $root. $remedy"
    trap 'rm -rf "$scratch"' EXIT
    [[ $scratch != *[^[:alnum:]/._@:+,=-]* ]] ||
        fail "TaskVine cannot work in $root, whose path has a special character. $remedy"
    disk=$(df -Pm "$scratch" | awk 'NR == 2 { print $4 }')
    ((disk * 9 / 10 >= least_disk)) ||
        fail "its scratch disk, $root, has $disk MB free, too little for $least_disk MB of files. \
$remedy, or lower --task-disk"
}

unpack_environment() {
    mkdir "$scratch/environment" && tar -xf "$environment" -C "$scratch/environment" &&
        export FLOWDC_LAUNCHER=$scratch/environment/bin/run_in_env && "$FLOWDC_LAUNCHER" ||
        fail "it cannot unpack $environment. Make room in TMPDIR, or pass another --worker-env"
}

# The job must outlast its tasks, which hand their open shards to the manager.
leave() {
    trap '' TERM INT # a scheduler signals every process, and so might end the commands below
    kill "$worker" 2>/dev/null
    for _ in {1..480}; do
        # The worker moves its tasks' folders to a trash folder, and then deletes them.
        readlink /proc/[0-9]*/cwd | grep -qF "$scratch/workspace/" || break
        sleep 0.25
    done
    kill -KILL -- "-$worker" 2>/dev/null # it can hang when it is told to leave
    exit 0
}

files=$PWD
PATH=$python_folder:$PATH
trap 'fail "a command of the --worker-setup file ended with status $?. Mend the file"' ERR
source "$files/setup.sh"
trap - ERR
set +euo pipefail # the file may have set these

if [[ $SLURM_JOB_ID ]]; then # --batch-options may have asked for more, or for a whole node
    cores=$SLURM_CPUS_ON_NODE
    gpus=${SLURM_GPUS_ON_NODE:-$gpus}
    memory=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cores))} # 0 is all of it
fi
addresses=${FLOWDC_MANAGER_HOST:-$addresses}
"$files/vine_worker" --version >/dev/null ||
    fail "the manager's vine_worker does not run there. Start the manager on a node of that kind"
make_scratch
find_manager

# TaskVine shows its manager a worker's --os, but not its features, so the label is both.
label=$job_label$job features=()
if [[ -r $environment ]]; then
    unpack_environment
    label+=/$has_environment features=(--feature "$has_environment")
fi

# With --disk, it would leave as soon as other jobs had used some of the room.
set -m # a process group for the worker and its helpers
"$files/vine_worker" $ssl --password "$files/pwfile" --workspace "$scratch/workspace" \
    --cores "$cores" --gpus "$gpus" --memory "$memory" --disk-percent 90 \
    --os "$label" "${features[@]}" \
    --connect-timeout "$patience" --idle-timeout "$((5 * patience))" --max-backoff 2 \
    --parent-death "$manager" "$port" &
worker=$!
set +m
trap leave TERM INT
wait "$worker"
leave
