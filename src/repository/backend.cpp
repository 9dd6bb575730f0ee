#include "repository/backend.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "repository/layout.h"
#include "util/text.h"
#include "worker/engines/table.h"

namespace cotenant::repository {
namespace {

namespace fs = std::filesystem;

// A model.py beside another model's file is often what exported it.
std::vector<EngineManifest> engines_with_code_last() {
  std::vector<EngineManifest> engines = engine_table();
  std::ranges::stable_sort(engines, {}, &EngineManifest::runs_code);
  return engines;
}

// Ours, and then the others of Triton's.
const std::vector<Backend>& known_backends() {
  static const std::vector<Backend> known = [] {
    std::vector<Backend> all;
    for (const EngineManifest& engine : engines_with_code_last()) {
      all.push_back(
          {engine.backend, engine.platform, engine.repository_file, true, engine.runs_code});
    }
    all.insert(all.end(), {{"tensorrt", "tensorrt_plan", "model.plan"},
                           {"tensorflow", "tensorflow_savedmodel", "model.savedmodel"},
                           {"tensorflow", "tensorflow_graphdef", "model.graphdef"},
                           {"openvino", "", "model.xml"},
                           {"dali", "", "model.dali"}});
    return all;
  }();
  return known;
}

// One field of each engine's, as a list in words whose last two are joined by `conjunction`.
std::string of_every_engine(std::string EngineManifest::* field, std::string_view conjunction,
                            std::string_view comma = ", ") {
  std::vector<std::string> values;
  for (const EngineManifest& engine : engines_with_code_last()) {
    if (std::ranges::count(values, engine.*field) == 0) values.push_back(engine.*field);
  }
  if (values.size() == 1) return values[0];
  return fmt::format("{}{}{}", fmt::join(values.begin(), values.end() - 1, comma), conjunction,
                     values.back());
}

// Whether a version's folder holds the kind of file that the back end reads.
bool has_file_for(const Backend& backend, const fs::path& folder, const fs::path& own_file) {
  return own_file.empty() ? entry_exists(folder / backend.file)
                          : own_file.extension() == fs::path(backend.file).extension();
}

// Without a platform, the file chooses among those of one back end.
Backend named_backend(const ConfigFile& file, const fs::path& folder) {
  const std::string& name = file.message().backend();
  const std::string& platform = file.message().platform();
  const auto& known = known_backends();
  const auto by_platform =
      platform.empty() ? known.end() : std::ranges::find(known, platform, &Backend::platform);
  auto by_name = std::ranges::find_if(known, [&](const Backend& backend) {
    return backend.name == name &&
           has_file_for(backend, folder, file.message().default_model_filename());
  });
  if (by_name == known.end()) by_name = std::ranges::find(known, name, &Backend::name);
  // Triton lets a Python model name any platform.
  if (by_platform == known.end() || (by_name != known.end() && by_name->runs_code)) {
    return by_name != known.end() ? *by_name : Backend{name.empty() ? platform : name, platform};
  }
  if (!name.empty() && name != by_platform->name) {
    file.top().fail("backend", fmt::format("'{}' does not go with platform '{}'; give one of them",
                                           name, platform));
  }
  return *by_platform;
}

[[noreturn]] void refuse_backend(const ConfigFile& file, const Backend& backend) {
  const std::string field = file.message().backend().empty() ? "platform" : "backend";
  if (backend.name == "python") {
    file.top().fail(field,
                    "this is a python model of another back end; for a TritonPythonModel write "
                    "backend: \"python\", or else give it an `upstream` parameter, the URL of a "
                    "server that runs it");
  }
  std::vector<std::string> names;
  for (const EngineManifest& engine : engine_table()) {
    names.insert(names.end(), {engine.backend, engine.platform});
  }
  const std::string near = suggestion(backend.name, names);
  const bool is_misspelt = backend.file.empty() && near.ends_with('?');
  file.top().fail(
      field, is_misspelt
                 ? fmt::format("unknown value '{}'{}", backend.name, near)
                 : fmt::format("cotenant runs {} models, and this is a {} model; "
                               "give it an `upstream` parameter, the URL of a server that runs it",
                               of_every_engine(&EngineManifest::format, " and "), backend.name));
}

}  // namespace

Backend find_backend(const ConfigFile& file, int64_t version) {
  const inference::ModelConfig& message = file.message();
  const fs::path folder = file.folder() / std::to_string(version);
  const fs::path own_file = message.default_model_filename();
  if (!message.backend().empty() || !message.platform().empty()) {
    Backend backend = named_backend(file, folder);
    const bool is_python = message.runtime().ends_with(".py") || own_file.extension() == ".py" ||
                           (backend.name == "pytorch" && entry_exists(folder / "model.py") &&
                            !entry_exists(folder / backend.file));
    const bool is_foreign = backend.is_native && !backend.runs_code && is_python;
    return is_foreign ? Backend{"python", "", "model.py"} : backend;
  }
  for (const Backend& backend : known_backends()) {
    if (has_file_for(backend, folder, own_file)) return backend;
  }
  return {};
}

bool is_python_model(const ConfigFile& file) try {
  const std::vector<int64_t> versions = stored_versions(file.folder());
  return find_backend(file, versions.empty() ? 1 : versions.front()).runs_code;
} catch (const InputError&) {
  return false;
}

fs::path find_model_file(const ConfigFile& file, const Backend& backend, int64_t version) {
  if (!backend.name.empty() && !backend.is_native) refuse_backend(file, backend);
  const fs::path folder = file.folder() / std::to_string(version);
  const std::string& own_file = file.message().default_model_filename();
  if (backend.name.empty() && !own_file.empty()) {
    file.top().fail(
        "default_model_filename",
        fmt::format("its ending does not tell the kind of model; add backend: \"{}\"",
                    of_every_engine(&EngineManifest::backend, "\" or backend: \"", "\", \"")));
  }
  const std::string name = own_file.empty() ? backend.file : own_file;
  const fs::path path = folder / name;
  file.check_reach(path, "default_model_filename");
  if (name.empty() || !entry_exists(path)) {
    const std::vector<std::string> held = entries_of(folder);
    throw InputError(
        "{}: there is no {}; {}", folder.string(),
        name.empty() ? of_every_engine(&EngineManifest::repository_file, " or ") : name,
        held.empty() ? "the folder is empty"
                     : fmt::format("the folder holds {:.200}. Rename the model's file, "
                                   "or name it in default_model_filename",
                                   fmt::format("{}", fmt::join(held, ", "))));
  }
  // A model with its weights in files of their own is a folder.
  return is_folder(path) ? path / backend.file : path;
}

}  // namespace cotenant::repository
