#include "faults/fake_host.h"

#include <algorithm>
#include <stdexcept>

#include "policy/arrangement.h"
#include "policy/planner/forecast.h"

namespace cotenant::testing {

using namespace std::chrono_literals;

FakeHost::FakeHost(std::vector<DeviceSpec> devices, Node& node, Scheduler& scheduler,
                   const Time& now, Random& random, Counts& counts)
    : devices_(std::move(devices)),
      node_(node),
      scheduler_(scheduler),
      now_(now),
      random_(random),
      counts_(counts) {}

void FakeHost::require(bool holds, const char* rule) const {
  if (!holds) throw std::logic_error(fmt::format("at {:.6f} s: {}", to_seconds(now_), rule));
}

void FakeHost::after(Duration longest, std::function<ModelEvent()> outcome) {
  agenda_.emplace(now_ + scaled(longest, 0.5 + random_.uniform() / 2), std::move(outcome));
}

Time FakeHost::next_wake() const {
  return std::min(node_.models().next_wake(), agenda_.empty() ? kNever : agenda_.begin()->first);
}

void FakeHost::advance() {
  while (next_wake() <= now_) {
    const bool is_due = !agenda_.empty() && agenda_.begin()->first <= now_;
    const ModelEvent event =
        is_due ? agenda_.extract(agenda_.begin()).mapped()() : model_event::Timer{};
    for (const ModelAction& action : node_.step(event, now_)) {
      std::visit([this](const auto& each) { carry_out(each); }, action);
    }
    require(node_.models().next_wake() > now_, "the controller's next wake-up is in the future");
  }
}

Ticket FakeHost::request(model_event::Requested event) {
  event.ticket = ++last_ticket_;
  after(0s, [event] { return event; });
  return event.ticket;
}

void FakeHost::lose_worker(model_event::WorkerLost loss) {
  Worker& worker = workers.at(loss.worker);
  worker.is_dead = true;
  if (worker.opening && !loss.is_certain) loss.suspects.push_back(*worker.opening);
  ++counts_["lost workers"];
  after(5ms, [loss] { return loss; });
}

void FakeHost::use_session(SessionId id, bool begins) {
  Session& session = sessions.at(id);
  require(!begins || !session.is_closing, "no batch begins on a session that is to be closed");
  session.batches += begins ? 1 : -1;
  if (session.batches > 0 || !session.is_closing) return;
  sessions.erase(id);
  after(0s, [id] { return model_event::Closed{id}; });
}

void FakeHost::use_servable(ServableId id, bool begins) {
  Servable& servable = servables.at(id);
  servable.requests += begins ? 1 : -1;
  if (servable.requests > 0 || !servable.is_withdrawn) return;
  servables.erase(id);
  after(0s, [id] { return model_event::Drained{id}; });
}

WorkerId FakeHost::worker_of(const std::string& name) const {
  const int queue = servables.at(statuses.at(name).servable).queues.at(name);
  for (int device = 0; device < scheduler_.device_count(); ++device) {
    for (const int number : scheduler_.slices_of(device)) {
      for (const LaneLayout& lane : scheduler_.slice(number).layout.lanes) {
        if (lane.model == queue) return lane.worker;
      }
    }
  }
  return 0;
}

void FakeHost::carry_out(const model_action::List& action) {
  after(2ms, [this, action] {
    model_event::Listed listed{action.change};
    for (const auto& [name, source] : sources) {
      listed.names.push_back({name, std::to_string(source.revision), !source.stages.empty()});
    }
    if (fails()) listed.failure = {Failure::Kind::kRefused, "the sources cannot be read"};
    return listed;
  });
}

void FakeHost::add_load(const std::string& name, const std::vector<LoadId>& current,
                        model_event::Prepared& prepared) {
  if (!sources.contains(name)) {
    prepared.failure = {Failure::Kind::kRefused, "it has gone"};
    return;
  }
  const Source& source = sources.at(name);
  for (const std::string& stage : source.stages) add_load(stage, current, prepared);
  if (std::ranges::count(prepared.loaded, name, &LoadedModel::name) > 0) return;
  VersionId replaced = 0;
  for (const LoadId id : current) {
    if (loads_.at(id).spec.name != name) continue;
    if (loads_.at(id).revision == source.revision) return;
    replaced = id;
  }
  if (source.failure) prepared.failure = source.failure;
  LoadedModel loaded{++last_load_, name, std::to_string(source.revision), source.spec.rate};
  loaded.stages = source.stages;
  if (source.stages.empty())
    loaded.versions = {{loaded.id, name, "engine", replaced, source.runs_code}};
  loads_[loaded.id] = source;
  prepared.loaded.push_back(std::move(loaded));
}

void FakeHost::carry_out(const model_action::Prepare& action) {
  model_event::Prepared prepared{action.change};
  Duration time{0};
  for (const std::string& name : action.names) add_load(name, action.current, prepared);
  for (const LoadedModel& loaded : prepared.loaded) time += loads_.at(loaded.id).load_time;
  if (fails()) {
    prepared.failure = {static_cast<Failure::Kind>(random_.next() % 5), "it cannot be loaded"};
    if (random_.next() % 4 == 0) time = 4s;
  }
  if (prepared.failure) {
    for (const LoadedModel& loaded : std::exchange(prepared.loaded, {})) loads_.erase(loaded.id);
    ++counts_["failed loads"];
  }
  after(time, [prepared] { return prepared; });
}

std::optional<Failure> FakeHost::fill_input(const model_action::MakePlan& action,
                                            PlanInput& input) const {
  for (const LoadId id : action.loads) {
    const Source& source = loads_.at(id);
    ModelSpec spec = source.spec;
    if (action.rates.contains(spec.name)) spec.rate = action.rates.at(spec.name);
    for (const ProfileRow& row : source.profile) input.profiles.add(row);
    if (source.stages.empty()) {
      input.models.push_back(spec);
      continue;
    }
    PipelineSpec& pipeline = input.pipelines.emplace_back(PipelineSpec{spec});
    for (const std::string& stage : source.stages) {
      const auto is_stage = [&](LoadId other) { return loads_.at(other).spec.name == stage; };
      if (std::ranges::none_of(action.loads, is_stage))
        return Failure{.reason = "a stage is missing"};
      pipeline.stages.push_back({stage, stage});
    }
  }
  return std::nullopt;
}

void FakeHost::carry_out(const model_action::MakePlan& action) {
  const auto input = std::make_shared<PlanInput>(PlanInput{.devices = devices_});
  model_event::Planned planned{action.change, input, {}, fill_input(action, *input)};
  if (!planned.failure) {
    planned.plan =
        plan_after_change(with_live_costs(*input, action.costs), action.current, action.changed);
  }
  after(10ms, [planned] { return planned; });
}

void FakeHost::carry_out(const model_action::Observe& /*action*/) {
  model_event::Observed observed{.arrivals = arrivals, .costs = scheduler_.live_costs()};
  for (const auto& [model, live] : observed.costs) {
    require(live.drift > 0 && std::isfinite(live.drift), "a model's drift is a positive number");
  }
  after(0s, [observed] { return observed; });
}

void FakeHost::carry_out(const model_action::Review& action) {
  after(50ms, [this, action] {
    return model_event::Reviewed{action.replanner, action.replanner->review(now_)};
  });
}

void FakeHost::carry_out(const model_action::StartWorker& action) {
  require(
      workers.emplace(action.worker, Worker{.device = action.device, .size = action.size}).second,
      "a worker starts once");
  ++counts_["worker starts"];
  counts_["workers of slices"] += action.size.own_worker ? 1 : 0;
  after(100ms, [this, action]() -> ModelEvent {
    Worker& worker = workers.at(action.worker);
    worker.is_dead = broken_devices.contains(action.device) || fails();
    if (worker.is_dead) return model_event::WorkerLost{action.worker, "did not start"};
    worker.is_up = true;
    return model_event::WorkerStarted{action.worker};
  });
}

void FakeHost::carry_out(const model_action::EndWorker& action) {
  const Worker worker = workers.at(action.worker);
  const auto is_its = [&](const auto& each) { return each.second.worker == action.worker; };
  require(
      worker.is_dead || (worker.is_up && !worker.opening && std::ranges::none_of(sessions, is_its)),
      "a worker that lives is ended only once nothing uses it");
  workers.erase(action.worker);
}

void FakeHost::carry_out(const model_action::Open& action) {
  Worker& worker = workers.at(action.worker);
  require(worker.is_up && !worker.opening && worker.device == action.place.device,
          "a worker of that device opens one session at a time");
  require(loads_.contains(action.place.version), "only what is loaded is opened");
  if (action.place.size.own_worker || worker.size.own_worker) {
    require(worker.size == action.place.size &&
                worker.first_unit.value_or(action.place.first_unit) == action.place.first_unit,
            "a slice's own worker was started for it, and serves no other");
    worker.first_unit = action.place.first_unit;
  }
  worker.opening = action.place.version;
  after(30ms, [this, action] {
    model_event::Opened opened{action.session};
    const auto own = workers.find(action.worker);
    if (own != workers.end()) own->second.opening.reset();
    opened.was_interrupted = own == workers.end() || own->second.is_dead;
    if (opened.was_interrupted || opens_fail || fails()) {
      opened.failure = {Failure::Kind::kInternal, "it cannot be opened"};
      ++counts_["failed openings"];
    } else {
      sessions[action.session] = {action.place, action.worker};
    }
    return opened;
  });
}

void FakeHost::carry_out(const model_action::Close& action) {
  use_session(action.session, true);
  sessions.at(action.session).is_closing = true;
  use_session(action.session, false);
}

void FakeHost::carry_out(const model_action::Adopt& action) {
  for (const AddedModel& added : action.change.added) queue_versions_.erase(added.index);
  for (const auto& [device, layout] : action.change.devices) {
    ++adoptions[device];
    for (const SliceLayout& slice : layout) {
      for (const LaneLayout& lane : slice.lanes) {
        if (lane.session == 0) continue;
        const Session& session = sessions.at(lane.session);
        const VersionId version =
            queue_versions_.try_emplace(lane.model, session.place.version).first->second;
        require(session.place == SessionPlace{version, device, slice.first_unit, slice.size} &&
                    session.worker == lane.worker && !session.is_closing,
                "a lane's session is open at that place, for that queue's one version");
      }
    }
  }
  scheduler_.adopt(action.change, now_);
}

void FakeHost::carry_out(const model_action::PlanChanged& action) {
  // A model and its part in a pipeline share their sessions, so memory is counted here by those.
  PlanInput unlimited = *action.input;
  const std::optional<double> memory_mib = std::exchange(unlimited.devices[0].memory_mib, {});
  if (const std::optional<std::string> fault = plan_fault(unlimited, action.plan.plan)) {
    require(false, fault->c_str());
  }
  for (const DevicePlan& device : action.plan.plan.devices) {
    double used_mib = 0;
    for (const Slice& slice : device.slices) {
      if (slice.size.own_worker && devices_[0].kind == DeviceKind::kCuda)
        used_mib += kGpuContextMib;
      std::set<std::string> models;
      for (const Placement& place : slice.models) {
        const std::string model = place.model.substr(place.model.find('/') + 1);
        if (!models.insert(model).second) continue;
        used_mib += *unlimited.profiles.find(model, "", slice.size)->memory_mib(place.batch);
      }
    }
    require(used_mib <= memory_mib.value_or(used_mib), "no plan overfills a device's memory");
  }
  counts_["moves of slices"] += same_slices(plan, action.plan.plan) ? 0 : 1;
  plan = action.plan.plan;
}

void FakeHost::carry_out(const model_action::Publish& action) {
  const Source& source = loads_.at(action.load);
  for (const auto& [name, queue] : action.queues) {
    require(scheduler_.is_placed(queue), "what is published has a slice");
  }
  if (source.stages.empty()) {
    const auto version =
        queue_versions_.try_emplace(action.queues.at(source.spec.name), action.load);
    require(version.first->second == action.load, "a model's queue is run by that model");
  }
  for (size_t i = 0; i < action.stages.size(); ++i) {
    const LoadId load = servables.at(action.stages[i]).load;
    const int queue = action.queues.at(stage_name(source.spec.name, source.stages[i]));
    require(queue_versions_.try_emplace(queue, load).first->second == load,
            "a stage's queue is run by that stage's model");
  }
  servables[action.servable] = {action.load, action.queues};
  ++counts_["publications"];
}

void FakeHost::carry_out(const model_action::Withdraw& action) {
  for (const auto& [name, status] : statuses) {
    require(status.servable != action.servable, "no name leads to what is withdrawn");
  }
  counts_["withdrawals with requests"] += servables.at(action.servable).requests > 0 ? 1 : 0;
  use_servable(action.servable, true);
  servables.at(action.servable).is_withdrawn = true;
  use_servable(action.servable, false);
}

void FakeHost::carry_out(const model_action::SetStatus& action) {
  statuses.erase(action.name);
  if (!action.status) return;
  const NameStatus& status = statuses[action.name] = *action.status;
  require((status.state == ModelState::kReady) == servables.contains(status.servable),
          "a name is ready just when it leads to a servable");
}

void FakeHost::carry_out(const model_action::Release& action) {
  require(std::ranges::none_of(servables,
                               [&](auto& each) { return each.second.load == action.load; }) &&
              std::ranges::none_of(
                  sessions, [&](auto& each) { return each.second.place.version == action.load; }),
          "a load is released only once nothing uses it");
  require(loads_.erase(action.load) == 1, "a load is released once");
}

void FakeHost::carry_out(const model_action::Answer& action) {
  require(answers.emplace(action.ticket, action.failure).second, "a change has one answer");
  if (action.failure && action.failure->kind == Failure::Kind::kNoRoom)
    ++counts_["loads without room"];
}

void FakeHost::check_settled() const {
  require(answers.size() == last_ticket_, "every change is answered");
  const auto ready = std::ranges::count(statuses, ModelState::kReady,
                                        [](const auto& each) { return each.second.state; });
  require(std::ssize(servables) == ready && std::ssize(loads_) == ready,
          "only what serves stays loaded");
  std::set<SessionId> used;
  std::set<WorkerId> busy;
  for (int device = 0; device < scheduler_.device_count(); ++device) {
    for (const int number : scheduler_.slices_of(device)) {
      for (const LaneLayout& lane : scheduler_.slice(number).layout.lanes) {
        require(lane.session != 0 && !workers.at(lane.worker).is_dead, "every lane has a worker");
        used.insert(lane.session);
        busy.insert(lane.worker);
      }
    }
  }
  require(used.size() == sessions.size() && busy.size() == workers.size(),
          "no session or worker is left over");
}

}  // namespace cotenant::testing
