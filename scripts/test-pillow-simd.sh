#!/usr/bin/env bash
# Runs the build's tests with pillow-simd in place of Pillow. docs/pillow-simd.md lists what it needs.
source "$(dirname "$0")/setup.sh"
install_pillow_simd
export PYTHONPATH="$PWD/.bench/pillow-simd"
python -c "import PIL; assert 'post' in PIL.__version__, PIL.__file__; print('pillow-simd', PIL.__version__)"
pytest -q tests/test_build.py tests/test_pixels.py "$@"
