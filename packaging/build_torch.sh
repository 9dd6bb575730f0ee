#!/usr/bin/env bash
# Installed as cotenant-build-torch.
set -euo pipefail

if [[ ${1:-} == -* || $# -gt 2 ]]; then
  cat <<'TEXT'
usage: cotenant-build-torch [PYTHON [FOLDER]]

Builds the plug-in that serves TorchScript and .pt2 models, against the PyTorch of PYTHON. The
default is $COTENANT_PYTHON, or else the interpreter that installed the wheel, or else python3.
It needs CMake and a C++20 compiler. The plug-in goes into this installation, or into FOLDER; then
set $COTENANT_TORCH_ENGINE to FOLDER/engine-torch.so.
TEXT
  [[ $1 == -h || $1 == --help ]] && exit 0
  exit 2
fi

prefix=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
# pip may have put CMake beside this script, in an environment that is not active.
PATH=$PATH:$prefix/bin
python=python3
if [[ -x $prefix/bin/cotenant-python ]]; then python=$prefix/bin/cotenant-python; fi
python=${1:-${COTENANT_PYTHON:-$python}}
folder=${2:-$prefix/lib/cotenant}
if ! mkdir -p "$folder" || [[ ! -w $folder ]]; then
  echo "cotenant-build-torch: cannot write to $folder; name another folder after the interpreter" >&2
  exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
generator=()
command -v make >/dev/null || generator=(-G Ninja)
cmake -S "$prefix/share/cotenant/worker/engines/torch" -B "$work" "${generator[@]}" -DPYTHON="$python"
cmake --build "$work" --parallel "$(nproc)"

# The new plug-in would take a copy of another PyTorch, beside it, for its own.
if [[ -f $folder/engine-torch.so && -f $folder/torch/libtorch.so ]]; then rm -rf "$folder/torch"; fi
install -m 755 "$work/engine-torch.so" "$folder/"
echo "built $folder/engine-torch.so"
