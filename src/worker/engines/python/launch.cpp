#include "worker/engines/python/launch.h"

#include <fcntl.h>

#include <cstring>
#include <map>
#include <span>

#include "util/error.h"
#include "util/python.h"
#include "util/text.h"
#include "worker/engines/settings.h"

namespace cotenant::python {
namespace {

constexpr const char* kUsualMaxInitializeS = "600";

constexpr const char* kPoolSizeVariables[] = {
    "BLIS_NUM_THREADS",      "LOKY_MAX_CPU_COUNT", "MKL_NUM_THREADS",      "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",   "OMP_NUM_THREADS",    "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",    "PYTHON_CPU_COUNT",   "RAYON_NUM_THREADS",    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS"};

// With all but the last, OpenMP would pin threads by itself. The worker's own KMP_AFFINITY also
// makes LLVM's library abort in a fork. The last is the way to systemd.
constexpr const char* kWithheldVariables[] = {"GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_PLACES",
                                              "OMP_PROC_BIND", "NOTIFY_SOCKET"};

std::vector<std::string> environment_for(const cotenant_opening& opening) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '=')) {
      variables.emplace(std::string(*entry, equals - *entry), equals + 1);
    }
  }
  for (const char* name : kWithheldVariables) variables.erase(name);
  for (const char* name : kPoolSizeVariables) variables[name] = std::to_string(opening.helpers + 1);
  if (opening.helpers == 0) variables["TOKENIZERS_PARALLELISM"] = "false";
  if (const std::string percent = find_setting(opening.context, "gpu_percent"); !percent.empty()) {
    variables["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = percent;
  }
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables) {
    environment.push_back(fmt::format("{}={}", name, value));
  }
  return environment;
}

std::string description_of(const cotenant_opening& opening) {
  std::string description;
  const auto add = [&](std::string_view name, std::string_view value) {
    for (const std::string_view text : {name, value}) description.append(text).push_back('\0');
  };
  add("source", opening.source);
  add("device", opening.gpu != COTENANT_NO_GPU ? "gpu" : "cpu");
  for (const auto& [name, value] : std::span(opening.context.items, opening.context.count)) {
    add(name, value);
  }
  return description;
}

Duration max_initialize_of(const cotenant_opening& opening) {
  const std::string text = find_setting(opening.options, "max_initialize_s", kUsualMaxInitializeS);
  const double seconds = parse_number(text).value_or(0);
  if (seconds <= 0) throw InputError("max_initialize_s: '{}' is not a number above 0", text);
  return from_seconds(seconds);
}

}  // namespace

// With -m, Python would also import from the current folder.
Launch::Launch(const cotenant_opening& opening)
    : name(find_setting(opening.context, "model_name", opening.source)),
      arguments{python_program(), (python_packages() / "cotenant_model/__main__.py").string()},
      environment(environment_for(opening)),
      description(description_of(opening)),
      max_initialize(max_initialize_of(opening)),
      host(*opening.host),
      start_thread(opening.start_thread),
      join_thread(opening.join_thread),
      allocate(opening.allocate),
      deallocate(opening.deallocate),
      report_progress(opening.report_compiling) {
  code = Descriptor(::open(opening.path, O_RDONLY | O_CLOEXEC));
  if (!code) throw_errno(opening.source);
}

}  // namespace cotenant::python
