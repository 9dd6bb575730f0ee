# shellcheck shell=bash
# The servers that ./dev bench peers compares cotenant with.

need_peers() {
  need_environment peers
}
