#!/usr/bin/env bash
# Sets up, then runs the linters and the tests. Arguments go to pytest.
source "$(dirname "$0")/setup.sh"
ruff check .
ruff format --check .
mypy
pytest --numprocesses 2 --dist loadfile -q "$@"
