#!/usr/bin/env bash
# Runs guardbit as a Slurm array, merges the shards, and exits with the merge's status.
# Run it again with the same folder to do only what is left.
# Usage: submit.sh SHARDS FOLDER [ARGUMENTS OF guardbit run...]
# sbatch reads its own options from variables, such as SBATCH_PARTITION, SBATCH_TIMELIMIT and
# SBATCH_GPUS_PER_NODE. The nodes must see the current folder, FOLDER and guardbit.
# Each task ends with a search of SEARCH_SECONDS (default 1200), which the array's number seeds.
set -euo pipefail
shards=$1
out=$2
shift 2
mkdir -p "$out"

# A task that never starts must leave its shard unfinished, not an earlier verdict.
folders=()
for ((i = 1; i <= shards; i++)); do
  folders+=("$out/shard-$i")
  rm -f "$out/shard-$i/results.json"
done

# Each task finds its shard in the array's variables. A task that fails is the merge's to report.
sbatch --wait --job-name=guardbit --array="1-$shards" --output="$out/shard-%a.log" \
  /dev/stdin "$out" "${SEARCH_SECONDS:-1200}" "$@" <<'TASK' || true
#!/usr/bin/env bash
exec guardbit run --resume --out "$1/shard-$SLURM_ARRAY_TASK_ID" \
  --search "$2" --search-seed "$SLURM_ARRAY_JOB_ID" "${@:3}"
TASK

guardbit report "${folders[@]}" --out "$out/merged"
