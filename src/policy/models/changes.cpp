#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "policy/models/admission.h"
#include "policy/models/controller.h"

// A change's way through its phases.
namespace cotenant {
namespace {

constexpr int kMostPreparing = 4;
constexpr Duration kUpstreamRetry = std::chrono::milliseconds(500);

}  // namespace

ModelController::Change& ModelController::add_change(
    Change::Kind kind, std::optional<std::vector<std::string>> names) {
  names_are_stale_ = true;
  return changes_.emplace_back(
      Change{.id = ++last_change_, .kind = kind, .names = std::move(names)});
}

ModelController::Changes::iterator ModelController::find_change(ChangeId id) {
  names_are_stale_ = true;
  return std::ranges::find(changes_, id, &Change::id);
}

void ModelController::on(const model_event::Requested& event) {
  // The first kinds of a change are those of a request.
  Change& change = add_change(static_cast<Change::Kind>(event.kind), event.names);
  change.ticket = event.ticket;
  change.with_stages = event.with_stages;
  if (change.kind == Change::Kind::kStart) wants_all_ = !event.names;
}

void ModelController::begin_changes() {
  next_begin_ = kNever;
  for (auto next = changes_.begin(); next != changes_.end();) {
    const auto change = next++;
    if (change->phase == Change::Phase::kQueued && may_begin(*change)) begin(change);
  }
}

bool ModelController::may_begin(const Change& change) {
  if (change.kind == Change::Kind::kList) return true;
  int preparing = 0;
  for (const Change& earlier : changes_) {
    if (&earlier == &change) break;
    if (earlier.phase == Change::Phase::kDraining) continue;
    if (earlier.kind == Change::Kind::kStart) return false;
    if (earlier.names && earlier.names == change.names) return false;
    if (!change.loads() || !earlier.loads()) continue;
    // One that waits only for another change to its name holds nothing up.
    if (earlier.phase == Change::Phase::kQueued) continue;
    if (now_ < earlier.began + kPatience) {
      next_begin_ = std::min(next_begin_, earlier.began + kPatience);
      return false;
    }
    if (earlier.phase == Change::Phase::kPreparing && ++preparing == kMostPreparing) return false;
  }
  return true;
}

void ModelController::begin(Changes::iterator change) {
  using enum Change::Kind;
  change->began = now_;
  if (change->kind == kUnload && !names_.knows(change->name())) {
    return finish(change, Failure{.reason = fmt::format("there is no model '{:.200}' to unload",
                                                        change->name())});
  }
  if (change->kind == kUnload || change->kind == kRemove) {
    change->phase = Change::Phase::kPrepared;
  } else if (change->kind == kSync && change->is_retry && !names_.has_failed(change->name())) {
    finish(change);  // It was loaded or unloaded while this waited.
  } else if (change->kind == kLoadGiven || change->kind == kSync) {
    prepare(*change);
  } else {
    change->phase = Change::Phase::kListing;
    actions_.emplace_back(model_action::List{change->id, change->kind == kPoll});
  }
}

void ModelController::on(const model_event::Listed& event) {
  const auto change = find_change(event.change);
  if (event.failure) return finish(change, event.failure);
  names_.list(event.names);
  if (change->kind == Change::Kind::kPoll) follow_sources(event.names);
  if (!change->loads()) return finish(change);
  if (!change->names) {
    change->names.emplace();
    for (const auto& listed : event.names) change->names->push_back(listed.name);
  }
  for (const std::string& name : *change->names) {
    if (std::optional<Failure> unknown = names_.check_listed(name)) return finish(change, unknown);
  }
  prepare(*change);
}

void ModelController::follow_sources(const std::vector<model_event::Listed::Name>& names) {
  std::set<std::string> changing;
  for (const Change& change : changes_) {
    if (change.names && change.phase != Change::Phase::kDraining) {
      changing.insert(change.names->begin(), change.names->end());
    }
  }
  for (const std::string& name : names_.unlisted()) {
    if (!changing.contains(name)) add_change(Change::Kind::kRemove, {{name}});
  }
  for (const auto& listed : names) {
    if (changing.contains(listed.name) || !names_.needs_load(listed, wants_all_, now_, actions_)) {
      continue;
    }
    Change& change = add_change(Change::Kind::kSync, {{listed.name}});
    change.stamp = listed.stamp;
    change.is_retry = names_.has_failed(listed.name);
  }
}

void ModelController::prepare(Change& change) {
  using Purpose = model_action::Prepare::Purpose;
  change.phase = Change::Phase::kPreparing;
  const Purpose purpose = change.kind == Change::Kind::kStart  ? Purpose::kStart
                          : change.kind == Change::Kind::kSync ? Purpose::kPoll
                                                               : Purpose::kRequest;
  actions_.emplace_back(model_action::Prepare{change.id, change.ticket, purpose, *change.names,
                                              servables_.current()});
}

void ModelController::on(const model_event::Prepared& event) {
  const auto change = find_change(event.change);
  for (const LoadedModel& loaded : event.loaded) {
    change->added.push_back(loaded.id);
    servables_.hold(loaded);
  }
  if (event.failure) return fail(change, *event.failure);
  for (const auto& [name, failure] : event.skipped) note_failure(*change, name, failure);
  change->phase = Change::Phase::kPrepared;
  if (!event.loaded.empty()) return;
  if (change->kind != Change::Kind::kStart) {
    if (servables_.serving(change->name()) != 0) {
      names_.loaded(change->name());
      return finish(change);
    }
    return prepare(*change);  // What it was the same as went with another change.
  }
  if (change->names->empty() || names_.awaits_any() || !servables_.current().empty()) {
    return finish(change);
  }
  finish(change, Failure{.reason = "no model can be served"});
}

// Returns whether it ended a change instead, so that others may begin.
bool ModelController::plan_next_change() {
  using enum Change::Phase;
  const auto has_turn = [](const Change& change) {
    return change.phase == kPlanning || change.phase == kSwitching;
  };
  if (std::ranges::any_of(changes_, has_turn)) return false;
  const auto change = std::ranges::find(changes_, kPrepared, &Change::phase);
  if (change == changes_.end()) return false;
  change->proposed = change->loads() ? servables_.with(change->added)
                                     : servables_.without(change->name(), change->with_stages);
  if (change->proposed != servables_.current()) {
    plan(*change);
    return false;
  }
  names_.unloaded(change->name(), change->kind == Change::Kind::kUnload);
  finish(change);
  return true;
}

// A model that stays is planned for the rate and the costs that it has been seen to have.
void ModelController::plan(Change& change) {
  model_action::MakePlan request{change.id, change.proposed, rates_.rates(), rates_.costs(),
                                 deployer_.wanted().plan.plan};
  for (const LoadId id : change.added) {
    const LoadedModel& loaded = servables_.load(id);
    if (const auto rate = request.rates.find(loaded.name); rate != request.rates.end()) {
      rate->second = std::max(rate->second, loaded.stated_rate);
    }
    for (const LoadedVersion& version : loaded.versions) {
      request.changed.insert(version.planned_name);
      if (version.same_timings_as == 0) request.costs.erase(version.planned_name);
    }
  }
  change.phase = Change::Phase::kPlanning;
  change.costs = request.costs;
  actions_.emplace_back(std::move(request));
}

void ModelController::on(const model_event::Planned& event) {
  const auto change = find_change(event.change);
  if (event.failure) return fail(change, *event.failure);
  if (change->loads() && change->kind != Change::Kind::kStart) {
    if (std::optional<std::string> why =
            why_no_room(change->name(), *event.input, event.plan, deployer_.wanted().plan)) {
      return fail(change, {Failure::Kind::kNoRoom, *std::move(why)});
    }
  }
  Deployer::Target target{with_live_mixes(event.input, change->costs), event.plan,
                          servables_.propose(change->proposed, *event.input)};
  if (servables_.proposes_queues()) {
    change->phase = Change::Phase::kSwitching;
    return deployer_.propose(std::move(target));
  }
  // The slices that are there serve all that stays, so the change does not wait for new ones.
  commit(*change, target);
  deployer_.want(std::move(target), now_);
}

void ModelController::commit(Change& change, const Deployer::Target& target) {
  const auto log = [&](const std::string& name, const char* what) {
    if (change.kind == Change::Kind::kStart) return;
    actions_.emplace_back(model_action::Log{.text = fmt::format("{} is {}", name, what)});
  };
  const std::set<LoadId> staying(change.proposed.begin(), change.proposed.end());
  for (const LoadId id : servables_.current()) {
    if (!staying.contains(id)) change.dropped.push_back(id);
  }
  change.displaced = servables_.publish(actions_);
  to_withdraw_.insert(to_withdraw_.end(), change.displaced.begin(), change.displaced.end());
  for (const LoadId id : change.dropped) {
    const std::string& name = servables_.load(id).name;
    if (servables_.serving(name) != 0) continue;
    names_.unloaded(name, change.kind == Change::Kind::kUnload);
    log(name, "unloaded");
  }
  if (change.loads() && change.kind != Change::Kind::kStart) names_.loaded(change.name());
  for (const LoadId id : change.added) {
    names_.loaded(servables_.load(id).name);
    log(servables_.load(id).name, "loaded");
  }
  rates_.restart(*target.input, target.plan.plan, change.costs, now_);
  change.phase = Change::Phase::kDraining;
  names_are_stale_ = true;
}

void ModelController::fail(Changes::iterator change, const Failure& failure) {
  if (change->loads() && change->kind != Change::Kind::kStart) {
    note_failure(*change, change->name(), failure);
  } else if (change->kind == Change::Kind::kRemove) {
    names_.failed(change->name(), failure, "", now_, actions_);
  }
  finish(change, failure);
}

// A caller is told at once that a model's server is absent. Otherwise that server is waited for,
// and one that is slow to answer is asked less often.
void ModelController::note_failure(const Change& change, const std::string& name,
                                   const Failure& failure) {
  const bool is_asked_for =
      change.kind == Change::Kind::kLoad || change.kind == Change::Kind::kLoadGiven;
  if (failure.kind == Failure::Kind::kAbsent && servables_.serving(name) == 0 &&
      (!is_asked_for || names_.awaits(name))) {
    const Duration took = change.kind == Change::Kind::kStart ? Duration(0) : now_ - change.began;
    names_.await(name, failure, now_ + kUpstreamRetry + 4 * took, actions_);
  } else {
    names_.failed(name, failure, change.stamp, now_, actions_);
  }
}

void ModelController::finish(Changes::iterator change, std::optional<Failure> failure) {
  if (change->ticket != 0) to_answer_.emplace_back(change->ticket, std::move(failure));
  changes_.erase(change);
  names_are_stale_ = true;
}

}  // namespace cotenant
