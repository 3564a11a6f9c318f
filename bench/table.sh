#!/usr/bin/env bash
# Makes the tables of docs/training.md and docs/decoding.md. Each program gets a whole search from cold caches, and is then
# timed from outside, without and with its result. Nothing else may use the card meanwhile.
#
# Usage: bench/table.sh FOLDER ['STEP SCRIPT ARG…']…, with STEP as in timed.py. FLAGS are passed to `optimize`.
set -uo pipefail
mkdir -p "$1" && results=$(realpath "$1") && shift && cd "$(dirname "$0")/programs" || exit 2
[ $# -gt 0 ] || set -- '1 lora.py' 'loop from_scratch.py' 'loop small_loop.py' 'loop train.py '{t5,whisper,convnext,mobilenet_v3} \
  '2 trainer.py' '1 fit.py' 'loop embed.py' 'loop/256 generate.py '{llama-1b,'llama-1b 16',llama-8b,qwen3-0.6b,pythia-410m}

# timed.py ends by killing itself, which the shell would report. The script's checkpoints go to the results.
step_us() { (cd "$work" && python "$OLDPWD/../timed.py" "$name" "$1" "$step" "$OLDPWD/$script" "${args[@]}"; :) 2>>"$work/timed.log" | grep ^TIMED | cut -d, -f3; }

echo 'program,before us,after us,headline us,search s'
for row; do
  read -ra args <<<"$row"
  step=${args[0]} script=${args[1]} args=("${args[@]:2}")
  name=$(tr ' ' - <<<"${row#* }") work=$results/$name
  mkdir "$work" || exit 2
  export TORCHINDUCTOR_CACHE_DIR=$work/inductor TRITON_CACHE_DIR=$work/triton WARPSIGHT_CACHE=$work/warpsight
  SECONDS=0
  warpsight optimize ${FLAGS:-} --out "$work/out" -- python "$script" "${args[@]}" >"$work/optimize.log" 2>&1
  search_s=$SECONDS
  headline_us=$(python -c 'import json, sys; print(round(json.load(sys.stdin)["afterUs"]))' <"$work/out/speedups.json")
  speedups=$work/out/speedups.py && [ -e "$speedups" ] || speedups=-
  echo "${row#* },$(step_us -),$(step_us "$speedups"),$headline_us,$search_s"
done
