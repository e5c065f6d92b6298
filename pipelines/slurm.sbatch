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

# A node's name in Slurm need not be a host's name, so ask Slurm for its address.
node=$(scontrol show node "$SLURMD_NODENAME")
field() { sed -n "s/.*\b$1=\([^ ]*\).*/\1/p" <<<"$node"; }
address=$(field NodeAddr)

export POLARS_MAX_THREADS=$SLURM_CPUS_PER_TASK
memory=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
if ((memory == 0)); then memory=$(field RealMemory); fi # --mem=0 asks for all of it
# The first node also holds the scheduler and the rareselect process.
worker_memory=$((memory * 2 / 3))MiB
own_memory=$((memory / 4))MiB

private=$SLURM_SUBMIT_DIR/.rareselect-job-$SLURM_JOB_ID
rm -rf "$private" # a requeued job keeps its number
mkdir -m 700 "$private"
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$private"' EXIT
file=$private/scheduler.json

# Dask runs any code that it is sent. So every connection is encrypted, and both of its ends must
# hold a key that is made for this job and that only you can read.
(
    umask 077
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$private/key.pem"
    openssl req -x509 -key "$private/key.pem" -subj "/CN=rareselect-$SLURM_JOB_ID" -days 365 \
        -addext keyUsage=digitalSignature,keyCertSign -out "$private/cert.pem"
)
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
# Dask's web pages ask for no key, so there are none.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES=[] DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[]
common=(--scheduler-file "$file" --protocol tls --dashboard-address 127.0.0.1:0 --no-dashboard)

dask scheduler "${common[@]}" --host "${address:-$HOSTNAME}" --port 0 &
for _ in {1..600}; do [[ -s $file ]] && break; sleep 0.2; done
srun --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" dask worker "${common[@]}" \
    --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$worker_memory" \
    --preload rareselect.pipeline &

status=0
rareselect run --set compute.scheduler_file="$file" --set compute.workers="$SLURM_JOB_NUM_NODES" \
    --set compute.memory_limit="$own_memory" "$@" || status=$?

# Status 1 is a fault that may pass, such as a lost cluster, so it gets two more tries.
if ((status == 1 && ${SLURM_RESTART_COUNT:-0} < 2)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
