# shellcheck shell=bash
# The servers that ./dev bench peers compares cotenant with.

# NVIDIA's wheel, for the tritonserver program in it. Its Python wrapper is not used.
TRITON=nvidia-pytriton==0.7.0

need_peers() {
  local prefix=$DEPS/peers wanted
  export COTENANT_DEPS=$DEPS
  need_environment peers
  wanted=$(cat "$ROOT/env/peers.pip" && echo "$TRITON")
  [[ -f $prefix/.servers && $(<"$prefix/.servers") == "$wanted" ]] && return
  echo "dev: installing Triton and MLServer from PyPI" >&2
  local install=(in_environment peers python -m pip install --quiet --no-compile
    --disable-pip-version-check --root-user-action ignore)
  "${install[@]}" --requirement "$ROOT/env/peers.pip" >&2
  "${install[@]}" --no-deps "$TRITON" >&2
  echo "$wanted" >"$prefix/.servers"
}
