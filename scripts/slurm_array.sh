#!/bin/bash
# Submit a run to Slurm: an array with a task for each shard, and a merge job that waits for it.
#
#   scripts/slurm_array.sh SHARDS OUT.h5 INPUT... [options of `selsearch run`]
#   SBATCH_PARTITION=cpu scripts/slurm_array.sh 64 train.h5 imagenet/ --list train.txt --top 2000
#
# If tasks fail or run out of time, repeat the command: finished images are not searched again.
# Set CPUS, MEMORY (for each CPU) and TIME to change what a task asks for.
set -euo pipefail

if [ "${1-}" = --task ]; then
    n_shards=$2 output=$3
    shift 3
    # Status 3 (some images failed) must not block the merge, which judges the failures of all.
    # N is explicit, as Slurm's own count would change if only some tasks were submitted again.
    selsearch run "$@" --shard "$SLURM_ARRAY_TASK_ID/$n_shards" \
        -o "$output.shards/$SLURM_ARRAY_TASK_ID-of-$n_shards.h5" || [ $? -eq 3 ]
    exit
elif [ "${1-}" = --merge ]; then
    exec selsearch merge "$3.shards/"*"-of-$2.h5" -o "$3" --allow-failures "${@:4}"
elif [ $# -lt 3 ] || ! [[ $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "Usage: $0 SHARDS OUT.h5 INPUT... [options of selsearch run]" >&2
    exit 2
fi

n_shards=$1 output=$2
for_merge=()
for option in "$@"; do
    case $option in --prune | --overwrite) for_merge+=("$option") ;; esac
done
mkdir -p "$output.shards"
submit() {
    sbatch --parsable --requeue --open-mode=append --cpus-per-task="${CPUS:-8}" \
        --mem-per-cpu="${MEMORY:-1G}" --time="${TIME:-4:00:00}" "$@" | cut -d';' -f1
}
array=$(submit --job-name=selsearch --array="0-$((n_shards - 1))" \
    --output="$output.shards/%a.log" "$0" --task "$@")
merge=$(submit --job-name=selsearch-merge --dependency="afterok:$array" --kill-on-invalid-dep=yes \
    --output="$output.shards/merge.log" "$0" --merge "$n_shards" "$output" \
    ${for_merge[@]+"${for_merge[@]}"})
echo "Submitted array $array and merge job $merge. Logs go to $output.shards/."
