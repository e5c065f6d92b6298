#!/bin/bash
# Run a pipeline on a Dask cluster that lasts as long as one Slurm job. With rareselect's
# environment active, and from a folder that every node can reach:
#
#     sbatch --nodes=8 pipelines/slurm.sbatch pipeline.toml [--set section.key=VALUE ...]
#
# Options of sbatch replace those below. A job that is requeued resumes from its checkpoints.
#
#SBATCH --job-name=rareselect --nodes=4 --ntasks-per-node=1 --cpus-per-task=16 --mem=64G
#SBATCH --time=04:00:00 --requeue --open-mode=append
set -euo pipefail

export POLARS_MAX_THREADS=$SLURM_CPUS_PER_TASK
# The first node also holds the scheduler and the rareselect process.
worker_memory=$((SLURM_MEM_PER_NODE * 2 / 3))MiB
own_memory=$((SLURM_MEM_PER_NODE / 4))MiB
file=$SLURM_SUBMIT_DIR/scheduler-$SLURM_JOB_ID.json
rm -f "$file" # a requeued job keeps its number
trap 'kill $(jobs -p) 2>/dev/null || true; rm -f "$file"' EXIT

dask scheduler --scheduler-file "$file" --host "$SLURMD_NODENAME" --port 0 \
    --dashboard-address 127.0.0.1:0 --no-dashboard &
for _ in {1..120}; do [[ -s $file ]] && break; sleep 1; done
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" dask worker --scheduler-file "$file" \
    --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$worker_memory" \
    --dashboard-address 127.0.0.1:0 --no-dashboard &

status=0
rareselect run --set compute.scheduler_file="$file" --set compute.workers="$SLURM_JOB_NUM_NODES" \
    --set compute.memory_limit="$own_memory" "$@" || status=$?

# Status 1 is a fault that may pass, such as a lost cluster, so it gets two more tries.
if ((status == 1 && ${SLURM_RESTART_COUNT:-0} < 2)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
