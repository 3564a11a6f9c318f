#!/usr/bin/env bash
# Times the grouped kernel against torch._grouped_mm in one process. Needs a build, a Hopper GPU and PyTorch.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
emit() { node dist/cli.js gemm emit "$1" --groups "$2" --gpu "${GPU:-h100}" --out "$folder" >/dev/null; }

emit 1024x1024x2048 64
emit 8192x1024x2048 64
emit 8192x1536x2048 128
emit 8192x14336x4096 8
emit 8192x2048x2048 3500,1900,1000,0,650,400,0,290,170,110,80,50,0,29,12,1
python3 "$folder/check.py"
