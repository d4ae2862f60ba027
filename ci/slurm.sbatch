#!/bin/sh
# slurm.sbatch MATRIX SHARDS FOLDER [SBATCH-OPTION...]
#
# Run this from the repository's root, and not through sbatch: it submits itself, as an array with a
# task for each shard, and as a job that judges them once all have ended. It waits for that job, and
# exits 0 only if the verdict is green. The options, such as --gpus-per-node=4, are for the array.
#
# The run gets a new folder in FOLDER, and its baseline is in FOLDER/history. Every node must see
# FOLDER and the repository at the same paths.
#
#SBATCH --nodes=1
#SBATCH --ntasks=1
set -eu

refuse() {
    echo "slurm.sbatch: $1" >&2
    exit 2
}

# Slurm runs a copy of this file, in the folder from which it was submitted.
case ${1-} in
--as-shard) exec ci/run-shard "$2" "$SLURM_ARRAY_TASK_ID/$3" "$4" --label "${4##*/}" ;;
--as-judge) exec ci/judge "$2" "$3" ;;
esac

[ $# -ge 3 ] || refuse "usage: ci/slurm.sbatch MATRIX SHARDS FOLDER [SBATCH-OPTION...]"
matrix=$1
shards=$2
folder=$3
shift 3
[ -x ci/run-shard ] || refuse "run this from the repository's root"
[ -f "$matrix" ] || refuse "there is no matrix $matrix"
case $shards in
'' | 0* | *[!0-9]*) refuse "SHARDS is a count, such as 4, and not '$shards'" ;;
esac
command -v "${RANKLE:-build/rankle}" >/dev/null || refuse "there is no ${RANKLE:-build/rankle}; run make, or set RANKLE"
command -v sbatch >/dev/null || refuse "there is no sbatch on PATH"

mkdir -p "$folder"
results=$(mktemp -d "$folder/$(date -u +%Y%m%dT%H%M%S)-XXXX")
chmod +rx "$results" # as far as the umask allows

array=$(sbatch --parsable --job-name=rankle-shard --cpus-per-task=8 --time=60 --output="$results/shard-%a.log" "$@" \
    --array="1-$shards" ci/slurm.sbatch --as-shard "$matrix" "$shards" "$results")
array=${array%%;*} # a cluster's name may follow
echo "The shards are job $array, and write to $results" >&2

# afterany, since a shard that fails or is lost must be reported too. The verdict is read from its
# file, which a job that was cancelled has not written.
sbatch --wait --job-name=rankle-judge --time=15 --output="$results/judge.log" --dependency="afterany:$array" \
    ci/slurm.sbatch --as-judge "$results" "$folder/history" >&2 || :
[ ! -f "$results/judge.log" ] || cat "$results/judge.log"
if [ ! -f "$results/verdict" ]; then
    echo "slurm.sbatch: there is no verdict. Once job $array has ended, run: ci/judge $results $folder/history" >&2
    exit 1
fi
[ "$(cat "$results/verdict")" = green ]
