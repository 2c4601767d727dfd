#!/usr/bin/env bash
# Installs the peers into .bench, then runs the benchmark. Arguments go to it; try --help. Needs Debian or Ubuntu.
source "$(dirname "$0")/setup.sh"
if [ ! -e .bench/peers/installed ]; then
  if ! pkg-config --exists opencv4 libturbojpeg libjpeg zlib lcms2 || ! command -v ffmpeg >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update
    $sudo apt-get install -y g++ pkg-config ffmpeg libopencv-dev libturbojpeg0-dev libjpeg-dev zlib1g-dev liblcms2-dev
  fi
  # The peers see .venv's packages, so that everyone runs on the same torch.
  python -m venv .bench/peers
  site='import site; print(site.getsitepackages()[0])'
  echo "import site; site.addsitedir('$(python -c "$site")')" >"$(.bench/peers/bin/python -c "$site")/project.pth"
  .bench/peers/bin/pip install --quiet wheel numba opencv-python-headless terminaltables psutil py-spy \
    litdata webdataset spdl nvidia-dali-cuda130 albumentations kornia
  .bench/peers/bin/pip install --quiet --no-deps ffcv
  touch .bench/peers/installed
fi
export NO_ALBUMENTATIONS_UPDATE=1
install_pillow_simd
PYTHONPATH=scripts exec .bench/peers/bin/python -m benchmark "$@"
