#include "job/run/launchers.h"

#include <algorithm>
#include <string_view>

#include "util/text.h"

namespace cotenant::job {
namespace {

constexpr std::string_view kShells = "sh ash dash bash zsh ksh mksh csh tcsh fish";
constexpr std::string_view kWrappers = "su runuser sudo doas script";
constexpr std::string_view kLaunchers =
    "torchrun torch.distributed.run torch.distributed.launch "
    "accelerate accelerate-launch accelerate.commands.launch accelerate.commands.accelerate_cli "
    "deepspeed ds deepspeed.launcher.runner deepspeed.launcher.launch "
    "mpirun mpiexec mpiexec.hydra hydra_pmi_proxy orterun prterun horovodrun "
    "conda mamba micromamba pixi uv poetry pdm pipenv hatch "
    "timeout time make xargs flock tini dumb-init";

bool is_among(std::string_view names, std::string_view name) {
  return std::ranges::count(split(names, ' '), name) > 0;
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// For Python, the script or module that it runs.
std::string_view program_in(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return "";
  std::string_view program = file_name(arguments.front());
  if (program.starts_with('-')) program.remove_prefix(1);  // A login shell.
  if (!program.starts_with("python")) return program;
  for (size_t i = 1; i < arguments.size() && arguments[i] != "-c"; ++i) {
    const std::string_view word = arguments[i];
    if (!word.starts_with('-')) return file_name(word);
    if (word.starts_with("-m") && word.size() > 2) return word.substr(2);
    if (word == "-W" || word == "-X") ++i;
  }
  return program;
}

}  // namespace

Role role_of(const std::string& name, const std::vector<std::string>& arguments) {
  if (name == "pt_data_worker") return Role::kLoader;
  const std::string_view program = program_in(arguments);
  if (is_among(kShells, program)) return Role::kShell;
  if (is_among(kWrappers, program)) return Role::kWrapper;
  return name == "pt_elastic" || is_among(kLaunchers, program) ? Role::kLauncher : Role::kProgram;
}

}  // namespace cotenant::job
