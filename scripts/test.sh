#!/usr/bin/env bash
# Sets up, then runs the linters and the tests. Arguments go to pytest.
source "$(dirname "$0")/setup.sh"
# The tests of S3 start this server on loopback, and skip without it.
if ! command -v minio >/dev/null && [ ! -x .venv/servers/bin/minio ]; then
  micromamba create --quiet --yes --prefix .venv/servers --override-channels --channel conda-forge minio-server ||
    echo "micromamba could not install MinIO, so the tests that use S3, in test_copy.py, test_remote.py and test_docs.py, are skipped." >&2
fi
PATH="$PATH:$PWD/.venv/servers/bin"
ruff check .
ruff format --check .
mypy
pytest --numprocesses 2 --dist loadfile -q "$@"
