#!/usr/bin/env bash
# Sets up, then builds, verifies, reports and trains on generated pictures, all in demo/.
EXTRAS="" source "$(dirname "$0")/setup.sh"
python scripts/make_samples.py demo/raw
packer build demo/raw demo/out.lmdb --size 64 --overwrite
packer verify demo/out.lmdb
packer report demo/out.lmdb -o demo/report.html
python scripts/train.py demo/out.lmdb --crop 64 --batch-size 32 --epochs 3
