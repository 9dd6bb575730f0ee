#include "server/sources.h"

#include "config/hub_source.h"
#include "model/snapshot/code_changes.h"
#include "model/snapshot/engine_choice.h"
#include "model/snapshot/snapshot.h"
#include "server/failures.h"
#include "util/files.h"
#include "util/text.h"

namespace cotenant {

std::string stamp_of(const Definition& definition) {
  if (definition.pipeline) return definition.pipeline->fingerprint;
  std::string stamp;
  for (const ModelConfig& model : definition.versions) {
    if (model.fingerprint.empty()) return "";
    stamp +=
        fmt::format("{}|{}|{}", model.version, model.fingerprint, file_stamp(model.sample_inputs));
    for (const std::filesystem::path& file : files_of(model)) stamp += '|' + file_stamp(file);
    if (engine_of(model).runs_code) stamp += fmt::format("|{}", code_generation(model));
    stamp += hub_folder_stamp(model) + '\n';
  }
  return stamp;
}

std::vector<model_event::Listed::Name> Sources::list(bool with_stamps) {
  std::vector<model_event::Listed::Name> names;
  MutexLock lock(mutex_);
  std::map<std::string, const ModelSource*> by_name;
  for (const auto& source : sources_) {
    for (const std::string& name : source->names()) {
      if (!by_name.emplace(name, source.get()).second) {
        throw InputError(
            "two models are named '{}'; the configuration and the repositories must not share a "
            "name",
            name);
      }
      names.push_back({name});
    }
  }
  by_name_ = std::move(by_name);
  lock.unlock();
  if (!with_stamps) return names;
  for (model_event::Listed::Name& listed : names) {
    listed.failure = catch_failure([&] {
      const Definition definition = define(listed.name);
      listed.stamp = stamp_of(definition);
      listed.is_pipeline = definition.pipeline.has_value();
    });
  }
  return names;
}

const ModelSource& Sources::source_of(const std::string& name) const {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return *found->second;
  std::vector<std::string> names;
  names.reserve(by_name_.size());
  for (const auto& [listed, source] : by_name_) names.push_back(listed);
  throw InputError("there is no model '{:.200}' to load{}", name,
                   names.empty() ? "" : suggestion(name, names));
}

Definition Sources::define(const std::string& name, const std::string& config) const {
  const MutexLock lock(mutex_);
  return source_of(name).define(name, config);
}

void Sources::check_has(const std::string& name) const {
  const MutexLock lock(mutex_);
  source_of(name);
}

bool Sources::tolerates_failure_of(const std::string& name) const {
  const MutexLock lock(mutex_);
  return source_of(name).tolerates_failures();
}

}  // namespace cotenant
