#include "repository/repository.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "config/config_sections.h"
#include "repository/backend.h"
#include "repository/checksums.h"
#include "repository/ensemble.h"
#include "repository/execution.h"
#include "repository/fields.h"
#include "repository/layout.h"
#include "repository/parameters.h"
#include "repository/queueing.h"
#include "repository/requested_code.h"
#include "util/log.h"
#include "util/mutex.h"

namespace cotenant::repository {
namespace {

namespace fs = std::filesystem;

std::string fingerprint_of(const ConfigFile& file, const Declaration& declaration) {
  std::string text = file.name() + '\n' + file.canonical_text();
  for (const auto& [output, labels] : declaration.labels) {
    text += fmt::format("{}\n", fmt::join(labels, "\n"));
  }
  return text;
}

// What runs elsewhere, or has no file of its own, needs no folder for its one version.
std::vector<int64_t> versions_of(const ConfigFile& file, bool needs_files,
                                 std::vector<std::string>& ignored) {
  std::vector<int64_t> stored = stored_versions(file.folder());
  if (stored.empty() && needs_files) {
    throw InputError(
        "{}: there is no version's folder; the model's file belongs in {}", file.folder().string(),
        (file.folder() / "1" / (is_python_model(file) ? "model.py" : "model.onnx")).string());
  }
  if (stored.empty()) stored = {1};
  return chosen_versions(file, std::move(stored), ignored);
}

PipelineConfig define_pipeline(const ConfigFile& file, Declaration declaration) {
  const YamlSection section =
      read_parameters(file, with_service_keys({}), false, declaration.ignored);
  PipelineConfig pipeline{.origin = file.top().of("ensemble_scheduling"),
                          .spec = {.whole = read_service(section)},
                          .version = versions_of(file, false, declaration.ignored).front(),
                          .fingerprint = fingerprint_of(file, declaration)};
  read_steps(file, pipeline, declaration);
  declaration.queue_policy = QueuePolicy{.passes_on = true};
  declaration.platform = "ensemble";
  pipeline.declaration = std::make_shared<const Declaration>(std::move(declaration));
  return pipeline;
}

std::vector<ModelConfig> define_versions(const ConfigFile& file, Declaration declaration,
                                         bool is_forwarded) {
  ModelConfig common = read_model(
      read_parameters(file, model_keys(), is_forwarded, declaration.ignored), file.top().origin());
  file.check_reach(common.sample_inputs, "sample_inputs");
  file.check_reach(common.arrivals, "arrivals");
  common.fingerprint = fingerprint_of(file, declaration);
  declaration.queue_policy =
      is_forwarded ? QueuePolicy{.passes_on = true} : read_queue_policy(file, declaration.ignored);
  fit_default_bounds(file, *declaration.queue_policy, common.spec);
  if (const int bound = declaration.max_batch_size.value_or(0); bound > 0) {
    common.max_batch_is_bound = common.spec.max_batch == 0;
    common.spec.max_batch =
        common.max_batch_is_bound ? bound : std::min(common.spec.max_batch, bound);
  }

  std::vector<ModelConfig> models;
  for (const int64_t version : versions_of(file, !is_forwarded, declaration.ignored)) {
    ModelConfig& model = models.emplace_back(common);
    const Backend backend = find_backend(file, version);
    Declaration own = declaration;
    model.version = version;
    if (!is_forwarded) {
      model.path = find_model_file(file, backend, version);
      read_execution(file, backend, version, own);
      if (backend.runs_code) {
        check_requested_code(file, version, model.path);
      } else {
        // Its weights may be in files of their own.
        model.fingerprint += stamp_of_files(model.path.parent_path());
      }
    }
    own.platform = backend.platform.empty() ? backend.name : backend.platform;
    model.declaration = std::make_shared<const Declaration>(std::move(own));
  }
  return models;
}

class Repository : public ModelSource {
 public:
  Repository(fs::path folder, RepositoryOptions options)
      : folder_(std::move(folder)), options_(std::move(options)) {
    check_repository(folder_);
  }

  std::vector<std::string> names() const override { return model_names(folder_); }

  Definition define(const std::string& name, const std::string& config) const override {
    read_name(YamlValue::of_text("name", name, {folder_}));
    if (!is_folder(folder_ / name)) {
      throw InputError("{}: there is no model '{}'", folder_.string(), name);
    }
    const ConfigFile file(folder_ / name, options_.config_name, config);
    const bool is_forwarded = file.message().parameters().contains("upstream");
    refuse_changes_of_meaning(file, is_forwarded);
    if (is_forwarded && options_.forwards_headers) {
      throw InputError(
          "{}: upstream: --http-header-forward-pattern and --grpc-header-forward-pattern are not "
          "supported for a forwarded model; have clients send parameters",
          file.origin_of_parameter("upstream").text());
    }
    if (!is_forwarded) checksums_.verify(file);
    Declaration declaration = read_declaration(file);
    if (!is_forwarded) declaration.ignored = ignored_tuning(file);

    Definition definition{name};
    if (is_ensemble(file.message()) && !is_forwarded) {
      definition.pipeline = define_pipeline(file, std::move(declaration));
      warn_once(file, definition.pipeline->declaration->ignored);
    } else {
      definition.versions = define_versions(file, std::move(declaration), is_forwarded);
      warn_once(file, definition.versions.front().declaration->ignored);
    }
    return definition;
  }

  bool tolerates_failures() const override { return true; }

 private:
  // A repository that is polled is read again and again.
  void warn_once(const ConfigFile& file, const std::vector<std::string>& ignored) const {
    const MutexLock lock(mutex_);
    if (std::exchange(warned_[file.name()], ignored) == ignored || ignored.empty()) return;
    log::warn("{}: ignoring {}", file.top().origin().text(), fmt::join(ignored, ", "));
  }

  fs::path folder_;
  RepositoryOptions options_;
  mutable Checksums checksums_;
  mutable Mutex mutex_;
  mutable std::map<std::string, std::vector<std::string>> warned_ GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace cotenant::repository

namespace cotenant {

std::unique_ptr<ModelSource> models_of_repository(const std::filesystem::path& folder,
                                                  const RepositoryOptions& options) {
  return std::make_unique<repository::Repository>(folder, options);
}

}  // namespace cotenant
