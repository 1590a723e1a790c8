#!/usr/bin/env bash
# Runs examples/ci/slurm/ on a one-node Slurm of its own, which listens on loopback only and stops
# when this ends. Needs Debian's slurmctld, slurmd, slurm-client and munge.
# Usage: with_slurm.sh BUILD_FOLDER
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
PATH=$(cd "$1" && pwd):$PATH:/usr/sbin
command -v slurmctld slurmd sbatch munged >/dev/null
scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
mkdir state spool
export SLURM_CONF=$scratch/slurm.conf OMP_NUM_THREADS=1

daemons=()
stop() {
  scancel --name=guardbit || true
  kill "${daemons[@]}" || true
  wait
}
trap stop EXIT
echo "Working in $scratch, which stays if something fails."

# The daemons bind to what the host's name resolves to.
host=$(hostname -s)
getent ahostsv4 "$host" | grep -q '^127\.' || { echo "$host is not a loopback name"; exit 2; }
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$host
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=$host CPUs=3
PartitionName=all Nodes=ALL Default=YES
CONF
mungekey --create --keyfile munge.key
munged --foreground --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
  --pid-file "$scratch/munged.pid" --seed-file "$scratch/munged.seed" >munged.log 2>&1 &
daemons+=($!)
for daemon in slurmctld slurmd; do
  sleep 1
  "$daemon" -D >"$daemon.log" 2>&1 &
  daemons+=($!)
done
timeout 60 bash -c 'until sinfo --noheader | grep -q idle; do sleep 1; done'

# fails COMMAND...: it must exit with 2.
fails() { if "$@"; then exit 1; else [ $? = 2 ]; fi; }
same_results() { cmp <(sed '1,/^ "results"/d' whole/results.json) <(sed '1,/^ "results"/d' "$1"); }
request=(--op gemm_4bit --device cpu --device sim)
export SEARCH_SECONDS=1
submit=("$root/examples/ci/slurm/submit.sh" 3 out "${request[@]}")
guardbit run "${request[@]}" --out whole

echo "An array whose second task is cancelled in mid-run"
(
  until [ "$(grep -cs '^{"result"' out/shard-2/journal.jsonl)" -gt 3 ] 2>/dev/null; do sleep 0.05; done
  scancel "$(squeue --noheader --format=%F | head -n 1)_2"
) &
daemons+=($!)
fails "${submit[@]}"
unset 'daemons[-1]'
grep 'shard 2/3 did not finish' out/merged/summary.md

echo "The same again, which resumes"
"${submit[@]}"
grep 'Resuming after' out/shard-2.log
same_results out/merged/results.json

for array in 0-2 10-20:5 0,1,4; do
  echo "The array $array"
  sbatch --wait --job-name=guardbit --array="$array" \
    --wrap "guardbit run ${request[*]} --out $array/\$SLURM_ARRAY_TASK_ID" || true
  if [ "$array" = 0,1,4 ]; then
    fails guardbit report "$array" --out merged
    grep 'give --shard' slurm-*_1.out
  else
    guardbit report "$array" --out merged
    same_results merged/results.json
  fi
done

stop
trap - EXIT
rm -rf "$scratch"
echo "Slurm arrays work."
