#!/bin/sh
# torchrun.sh TROUBLE: runs spawns.py under torchrun, whose rendezvous takes a free port.
set -eu
torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
    --local-addr 127.0.0.1 "$(dirname "$0")/spawns.py" torchrun "$1"
echo "torchrun has ended"
