#include "server/lifecycle.h"

#include <algorithm>

#include "model/snapshot/snapshot.h"
#include "util/background.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant {
namespace {

// Not every write changes a file's times: one through a mapping, say, or from another machine.
bool has_same_digests(const Deployed& deployed) {
  bool same = true;
  try {
    in_background([&] {
      same = std::ranges::all_of(deployed.versions, [](const Runnable& version) {
        return !version.model || digest_of(version.model->config()) == version.model->digest();
      });
    });
  } catch (const InputError&) {
    return false;  // The load that follows says why.
  }
  return same;
}

}  // namespace

Lifecycle::Lifecycle(std::vector<std::shared_ptr<ModelSource>> sources, Catalog& catalog,
                     Rollout& rollout, MakeLoader make_loader)
    : sources_(std::move(sources)),
      catalog_(catalog),
      rollout_(rollout),
      make_loader_(std::move(make_loader)) {}

void Lifecycle::list_sources() {
  std::vector<std::pair<std::string, const ModelSource*>> listed;
  std::set<std::string> names;
  for (const auto& source : sources_) {
    for (const std::string& name : source->names()) {
      if (!names.insert(name).second) {
        throw InputError(
            "two models are named '{}'; the configuration and the repositories must not share a "
            "name",
            name);
      }
      listed.emplace_back(name, source.get());
    }
  }
  for (const auto& [name, source] : std::exchange(listed_, std::move(listed))) {
    if (!names.contains(name) && !rollout_.current().find(name)) forget(name);
  }
  for (const std::string& name : names) {
    if (!catalog_.entry(name)) catalog_.set(name, {});
  }
}

const ModelSource& Lifecycle::source_of(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto& [listed, source] : listed_) {
    if (listed == name) return *source;
    names.push_back(listed);
  }
  throw InputError("there is no model '{:.200}' to load{}", name,
                   names.empty() ? "" : suggestion(name, names));
}

Lifecycle::Draft Lifecycle::new_draft() const {
  return {rollout_.current(), make_loader_(rollout_.current().runs_models())};
}

void Lifecycle::add(Draft& draft, Definition definition) const {
  if (definition.pipeline) {
    for (const StageSpec& stage : definition.pipeline->spec.stages) {
      if (draft.deployment.find(stage.model)) continue;
      Definition model = source_of(stage.model).define(stage.model, "");
      if (!model.pipeline) add(draft, std::move(model));
    }
    draft.deployment.wire(*definition.pipeline);
  }
  const std::string name = definition.name;
  draft.opened.push_back(draft.loader->open(std::move(definition)));
  draft.deployment.put(draft.opened.back());
  for (const std::string& user : draft.deployment.pipelines_using(name)) {
    draft.deployment.wire(*draft.deployment.find(user)->definition.pipeline);
  }
}

void Lifecycle::note_loading(const std::string& name) {
  if (rollout_.current().find(name) || awaited_.contains(name)) return;
  catalog_.set(name, {Catalog::State::kLoading});
}

void Lifecycle::note_failure(const std::string& name, const std::string& reason) {
  Catalog::Entry entry = catalog_.entry(name).value_or(Catalog::Entry{});
  const bool serves_on = entry.state == Catalog::State::kReady;
  if (entry.reason != reason) {
    log::error("{} {}: {}", name, serves_on ? "serves on as it was" : "is not served", reason);
  }
  awaited_.erase(name);
  catalog_.set(name, {.state = serves_on ? entry.state : Catalog::State::kUnavailable,
                      .reason = reason,
                      .failed = !serves_on,
                      .versions = std::move(entry.versions)});
}

void Lifecycle::await(const std::string& name, const std::string& reason) {
  if (awaited_.insert(name).second)
    log::warn("{} waits for the server that is to run it: {}", name, reason);
  catalog_.set(name, {Catalog::State::kLoading, reason, true});
}

void Lifecycle::try_at_start(const std::string& name, Draft& draft,
                             const std::function<void()>& step) {
  try {
    step();
  } catch (const UpstreamAbsent& error) {
    await(name, error.what());
  } catch (const std::exception& error) {
    if (!source_of(name).tolerates_failures()) throw;
    note_failure(name, error.what());
    for (const std::string& user : draft.deployment.remove(name)) {
      note_failure(user, fmt::format("its model '{}' is not served", name));
    }
  }
}

void Lifecycle::choose(const std::optional<std::vector<std::string>>& names) {
  list_sources();
  wants_all_ = !names;
  chosen_ = names.value_or(std::vector<std::string>());
  for (const auto& [name, source] : listed_) {
    if (wants_all_) chosen_.push_back(name);
  }
  for (const std::string& name : chosen_) {
    source_of(name);
    note_loading(name);
  }
}

// Everything is opened before anything is profiled, so that a bad file is reported at once.
void Lifecycle::start() {
  Draft draft = new_draft();
  for (const std::string& name : chosen_) {
    if (draft.deployment.find(name)) continue;
    try_at_start(name, draft, [&] { add(draft, source_of(name).define(name, "")); });
  }
  for (const auto& deployed : draft.opened) {
    try_at_start(deployed->definition.name, draft,
                 [&] { draft.loader->profile(*deployed, nullptr); });
  }
  if (!chosen_.empty() && draft.deployment.all().empty() && awaited_.empty()) {
    throw InputError("no model can be served");
  }
  draft.loader.reset();
  rollout_.commit(std::move(draft.deployment), "");
}

void Lifecycle::change(const std::string& name, const std::function<Definition()>& define,
                       Comparison comparison) {
  note_loading(name);
  Definition definition = define();
  const std::string stamp = stamp_of(definition);
  if (const auto old = rollout_.current().find(name);
      old && !stamp.empty() && old->stamp == stamp &&
      (comparison == Comparison::kStamps || has_same_digests(*old))) {
    return catalog_.set(
        name, {.state = Catalog::State::kReady, .versions = catalog_.entry(name)->versions});
  }
  if (!stamp.empty()) failed_stamps_[name] = stamp;
  Draft draft = new_draft();
  try {
    add(draft, std::move(definition));
  } catch (const FileBeingWritten&) {
    failed_stamps_.erase(name);  // Closing a file does not change its stamp.
    throw;
  }
  for (const auto& deployed : draft.opened) {
    draft.loader->profile(*deployed, rollout_.current().find(deployed->definition.name).get());
  }
  rollout_.commit(std::move(draft.deployment), name);
  for (const auto& deployed : draft.opened) {
    const std::string& loaded = deployed->definition.name;
    failed_stamps_.erase(loaded);
    awaited_.erase(loaded);
    unloaded_.erase(loaded);
    log::info("{} is loaded", loaded);
  }
}

void Lifecycle::refresh_stages(const PipelineConfig& pipeline) {
  for (const StageSpec& stage : pipeline.spec.stages) {
    if (!rollout_.current().find(stage.model)) continue;
    change(stage.model, [&] { return source_of(stage.model).define(stage.model, ""); });
  }
}

void Lifecycle::change_or_note(const std::string& name, const std::function<Definition()>& define) {
  try {
    change(name, define);
  } catch (const UpstreamAbsent& error) {
    awaited_.contains(name) ? await(name, error.what()) : note_failure(name, error.what());
    throw;
  } catch (const std::exception& error) {
    note_failure(name, error.what());
    throw;
  }
}

void Lifecycle::load(const std::string& name, const std::string& config) {
  list_sources();
  const ModelSource& source = source_of(name);
  change_or_note(name, [&] {
    Definition definition = source.define(name, config);
    if (definition.pipeline) refresh_stages(*definition.pipeline);
    return definition;
  });
}

void Lifecycle::load(Definition definition) {
  const std::string name = definition.name;
  change_or_note(name, [&] { return std::move(definition); });
}

void Lifecycle::unload(const std::string& name, bool with_stages) {
  if (!catalog_.entry(name)) throw InputError("there is no model '{:.200}' to unload", name);
  for (const std::string& gone : take_down(name, with_stages)) unloaded_.insert(gone);
}

// Returns its name, and those of all that went with it.
std::vector<std::string> Lifecycle::take_down(const std::string& name, bool with_stages) {
  std::vector<std::string> gone = {name};
  Deployment next = rollout_.current();
  if (next.find(name)) {
    const std::optional<PipelineConfig> pipeline = next.find(name)->definition.pipeline;
    std::ranges::copy(next.remove(name), std::back_inserter(gone));
    for (size_t i = 0; with_stages && pipeline && i < pipeline->spec.stages.size(); ++i) {
      const std::string& model = pipeline->spec.stages[i].model;
      if (!next.find(model) || !next.pipelines_using(model).empty()) continue;
      next.remove(model);
      gone.push_back(model);
    }
    rollout_.commit(std::move(next), "");
  }
  for (const std::string& each : gone) {
    awaited_.erase(each);
    catalog_.set(each, {.reason = "unloaded"});
    log::info("{} is unloaded", each);
  }
  return gone;
}

// Should the name come back, it starts afresh.
void Lifecycle::forget(const std::string& name) {
  awaited_.erase(name);
  failed_stamps_.erase(name);
  catalog_.erase(name);
}

// Loads it if it is new or has changed. A failure is noted, and is nobody's to answer for.
void Lifecycle::sync(const std::string& name) {
  try {
    Definition definition = source_of(name).define(name, "");
    const auto failed = failed_stamps_.find(name);
    // What stood in a pipeline's way may have been one of its models.
    if (failed != failed_stamps_.end() && failed->second == stamp_of(definition) &&
        !awaited_.contains(name) && !definition.pipeline) {
      return;
    }
    change(name, [&] { return std::move(definition); }, Comparison::kStamps);
  } catch (const UpstreamAbsent& error) {
    failed_stamps_.erase(name);  // The same definition may do at the next look.
    if (rollout_.current().find(name)) return note_failure(name, error.what());
    await(name, error.what());
  } catch (const std::exception& error) {
    note_failure(name, error.what());
  }
}

void Lifecycle::retry_awaited() {
  for (const std::string& name : std::set(awaited_)) sync(name);
}

void Lifecycle::rescan(bool apply) {
  list_sources();
  if (!apply) return;
  // Only names are kept, since an unload waits for every copy of an endpoint to go.
  std::set<std::string> gone;
  for (const auto& [name, entry] : catalog_.entries()) gone.insert(name);
  for (const auto& [name, source] : listed_) gone.erase(name);
  for (const std::string& name : sources_.empty() ? std::set<std::string>() : gone) {
    take_down(name, false);
    forget(name);
  }
  for (const auto& [name, source] : listed_) {
    if (rollout_.current().find(name) || (wants_all_ && !unloaded_.contains(name))) sync(name);
  }
}

}  // namespace cotenant
