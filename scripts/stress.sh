# shellcheck shell=bash
# ./dev test stress

test_stress() {
  build product
  run_python -m pytest tests/stress "$@"
}
