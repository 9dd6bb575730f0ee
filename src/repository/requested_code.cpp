#include "repository/requested_code.h"

#include "repository/backend.h"

namespace cotenant::repository {
namespace {

constexpr const char* kEnvironmentKey = "EXECUTION_ENV_PATH";

std::optional<std::string> environment_of(const ConfigFile& file) {
  const auto& parameters = file.message().parameters();
  const auto found = parameters.find(kEnvironmentKey);
  if (found == parameters.end()) return std::nullopt;
  return found->second.string_value();
}

}  // namespace

void check_requested_code(const ConfigFile& file, int64_t version,
                          const std::filesystem::path& code) {
  if (!file.is_from_request()) return;
  const auto refuse = [&](const char* field, const char* what) {
    throw InputError(
        "{}: {}: a request cannot choose {}; only the model's stored configuration does",
        file.top().origin().text(), field, what);
  };
  const ConfigFile stored = file.sibling(file.name());
  const Backend backend = find_backend(stored, version);
  if (!backend.runs_code || stored.message().parameters().contains("upstream")) {
    refuse("backend", "to run a model as Python");
  }
  if (find_model_file(stored, backend, version) != code) {
    refuse("default_model_filename", "a Python model's file");
  }
  if (environment_of(stored) != environment_of(file)) {
    refuse(kEnvironmentKey, "a Python model's environment");
  }
}

}  // namespace cotenant::repository
