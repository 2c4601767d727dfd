# Sourced by the other scripts: enters the checkout, and installs it into .venv, with its dev tools unless EXTRAS is empty.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -d .venv ] || "${PYTHON:-python3}" -m venv .venv
if [ -d .venv/Scripts ]; then PATH="$PWD/.venv/Scripts:$PATH"; else PATH="$PWD/.venv/bin:$PATH"; fi
extras="${EXTRAS-dev}"
if ! cmp -s pyproject.toml ".venv/installed-$extras.toml"; then
  echo "Installing into .venv; the first time, torch takes a few minutes." >&2
  python -m pip install --quiet --editable ".${extras:+[$extras]}"
  cp pyproject.toml ".venv/installed-$extras.toml"
fi

# Builds pillow-simd into .bench/pillow-simd. On PYTHONPATH, it shadows Pillow without touching .venv.
install_pillow_simd() {
  [ -d .bench/pillow-simd/PIL ] ||
    CC="cc -mavx2" python -m pip install --quiet --no-cache-dir --target .bench/pillow-simd pillow-simd
}
