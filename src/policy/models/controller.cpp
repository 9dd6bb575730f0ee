#include "policy/models/controller.h"

#include <algorithm>
#include <utility>

namespace cotenant {

ModelController::ModelController(const ModelSettings& settings)
    : deployer_(settings.devices, servables_), rates_(settings.replan_period) {}

ModelActions ModelController::step(const ModelEvent& event, Time now) {
  now_ = now;
  std::visit([this](const auto& each) { on(each); }, event);
  settle();
  return std::exchange(actions_, {});
}

Time ModelController::next_wake() const {
  return std::min({deployer_.next_wake(), rates_.next_wake(), names_.next_wake(), next_begin_});
}

// A review would give way to a change's plan, or to its own last one, before that was in place.
void ModelController::on(const model_event::Observed& event) {
  const bool is_busy = deployer_.is_switching() ||
                       std::ranges::count(changes_, Change::Phase::kSwitching, &Change::phase) > 0;
  rates_.on(event, !is_busy, now_, actions_);
}

void ModelController::on(const model_event::Reviewed& event) {
  if (event.failure) {
    actions_.emplace_back(model_action::Log{model_action::Log::Level::kError,
                                            "cannot review the plan: " + event.failure->reason});
  }
  std::optional<NodePlan> plan = rates_.on(event, now_);
  if (!plan) return;
  Deployer::Target target = deployer_.wanted();
  target.input = with_live_mixes(target.input, rates_.costs());
  target.plan = *std::move(plan);
  deployer_.want(std::move(target), now_);
}

void ModelController::on(const model_event::Drained& event) {
  for (const int queue : servables_.drained(event.servable)) deployer_.remove_queue(queue);
  names_are_stale_ = true;
}

// Clients see a change in this order: the scheduler takes its queues, names lead to the new
// endpoints, the old ones are let go of, and its caller is answered.
void ModelController::settle() {
  for (const std::string& name : names_.take_due(now_)) {
    add_change(Change::Kind::kSync, {{name}}).is_retry = true;
  }
  do {
    deployer_.reconcile(now_, actions_);
    if (const std::optional<Deployer::Verdict> verdict = deployer_.take_verdict()) {
      const auto change = std::ranges::find(changes_, Change::Phase::kSwitching, &Change::phase);
      if (verdict->failure) {
        servables_.discard_proposal();
        fail(change, *verdict->failure);
      } else {
        commit(*change, deployer_.wanted());
      }
    }
    begin_changes();
  } while (plan_next_change());
  rates_.advance(now_, actions_);
  release_loads();
  answer_drained();
  report_names();
  for (const ServableId servable : std::exchange(to_withdraw_, {})) {
    actions_.emplace_back(model_action::Withdraw{servable});
  }
  for (auto& [ticket, failure] : std::exchange(to_answer_, {})) {
    actions_.emplace_back(model_action::Answer{ticket, std::move(failure)});
  }
}

void ModelController::release_loads() {
  servables_.release(
      [&](const LoadedModel& loaded) {
        const auto needs_it = [&](const Change& change) {
          return change.phase < Change::Phase::kDraining &&
                 std::ranges::count(change.added, loaded.id) > 0;
        };
        return std::ranges::any_of(changes_, needs_it) || deployer_.still_uses(loaded);
      },
      actions_);
}

// A change is over once what it replaced has answered its last request and given its memory back.
void ModelController::answer_drained() {
  for (auto next = changes_.begin(); next != changes_.end();) {
    const auto change = next++;
    if (change->phase != Change::Phase::kDraining ||
        (change->added.empty() && deployer_.is_switching()) ||
        std::ranges::any_of(change->displaced, [&](auto id) { return servables_.exists(id); }) ||
        std::ranges::any_of(change->dropped, [&](auto id) { return servables_.holds(id); })) {
      continue;
    }
    finish(change);
  }
}

void ModelController::report_names() {
  if (!std::exchange(names_are_stale_, false)) return;
  std::set<std::string> loading;
  for (const Change& change : changes_) {
    if (!change.loads() || change.is_retry || change.phase == Change::Phase::kDraining ||
        !change.names) {
      continue;
    }
    // Until the sources have been listed, a name may be a mistake.
    const bool is_real =
        change.kind == Change::Kind::kLoadGiven || change.phase > Change::Phase::kListing;
    for (const std::string& name : *change.names) {
      const bool has_failed = change.kind == Change::Kind::kStart && names_.has_failed(name);
      if ((is_real || names_.knows(name)) && !has_failed) loading.insert(name);
    }
  }
  names_.report(loading, actions_);
}

}  // namespace cotenant
