#include <algorithm>
#include <cmath>

#include "faults/world.h"
#include "policy/planner/forecast.h"

// What a world is made of, and what goes wrong in it.
namespace cotenant::testing {

using namespace std::chrono_literals;

World::World(uint64_t seed, Counts& counts) : random_(seed), counts_(counts) {
  make_devices();
  for (int count = 1 + below(3); count > 0; --count) make_model(fmt::format("m{}", count));
  settings_ = {.policy = static_cast<TrainingPolicy>(chance(0.5) ? 0 : below(4)),
               .max_pause = from_seconds(between(0.5, 3)),
               .inner_period = 500ms,
               .outer_period = 2s};
  if (seed % 3 == 0) settings_.batch_wait = 5ms;
  scheduler_.emplace(all_.devices, all_.models, settings_, now_);
  clients_.resize(all_.models.size());
  for (int model = 0; model < std::ssize(clients_); ++model) set_rate(model, light_rate(model));
  change_models();
}

double World::between(double least, double most) {
  return least * std::pow(most / least, random_.uniform());
}

void World::make_devices() {
  const DeviceKind kind = chance(0.5) ? DeviceKind::kCpu : DeviceKind::kCuda;
  all_.devices = {{.kind = kind, .count = 1 + below(2), .units = 1 << below(3)}};
  devices_.resize(all_.devices[0].count);
}

void World::make_model(const std::string& name) {
  const double fixed_ms = between(2, 10);
  const double row_ms = between(1, 10);
  for (int units = 1; units <= all_.devices[0].units; units *= 2) {
    for (const int streams : {1, units}) {
      for (const int batch : {1, 2, 8}) {
        all_.profiles.add({.model = name,
                           .size = {units, streams},
                           .batch = batch,
                           .latency_ms = fixed_ms + batch * row_ms * streams / units});
      }
    }
  }
  ModelSpec& model = all_.models.emplace_back(ModelSpec{.name = name, .profile = name});
  if (chance(0.85)) model.slo_ms = between(120, 400);
  model.late = chance(0.5) ? Late::kReject : Late::kServe;
  model.max_batch = chance(0.3) ? 1 + below(4) : 0;
  model.max_queue = static_cast<int>(between(8, 100));
  model.max_wait = from_seconds(between(0.5, 5));
}

// All of the models together then keep one unit busy for a tenth of the time.
double World::light_rate(int model) const {
  const Curve* curve = all_.profiles.find(all_.models[model].name, "", {1, 1});
  return 100 / curve->latency_ms(1) / static_cast<double>(all_.models.size());
}

void World::set_rate(int model, double rate) {
  clients_[model].rate = rate;
  clients_[model].next_arrival =
      rate > 0 ? now_ + from_seconds(random_.exponential() / rate) : kNever;
}

Duration World::time_of(const Batch& batch) {
  const SliceSize size = scheduler_->slices()[batch.slice].planned.size;
  const Curve* curve = all_.profiles.find(all_.models[batch.model].name, "", size);
  const int profiled = std::min(batch.rows, curve->max_batch());
  const double ms = curve->latency_ms(profiled) * batch.rows / profiled * batch.requests[0].size;
  if (faulty_ && chance(0.01)) return chance(0.5) ? 0s : from_seconds(between(0.1, 5));
  return from_ms(ms * clients_[batch.model].slowness * between(0.9, 1.1));
}

void World::suffer(Duration length) {
  faulty_ = true;
  for (const Time end = now_ + length; now_ < end;) {
    inflict_fault();
    run_until(now_ + from_ms(200 * random_.exponential()));
  }
  faulty_ = false;
  for (Device& device : devices_) device.profiling = device.forwarding = false;
  for (int model = 0; model < std::ssize(clients_); ++model) {
    clients_[model].slowness = 1;
    set_rate(model, light_rate(model));
  }
}

void World::inflict_fault() {
  const int model = below(clients_.size());
  const int device_index = below(devices_.size());
  Client& client = clients_[model];
  Device& device = devices_[device_index];
  Governor& governor = scheduler_->governor(device_index);
  switch (below(10)) {
    case 0:
      return set_rate(model, chance(0.2) ? 0 : light_rate(model) * between(1, 60));
    case 1:
      for (int count = below(150); count > 0 && client.loaded; --count) submit(model);
      return;
    case 2:
      client.slowness = between(0.3, 30);
      return;
    case 3:
      // A model goes only once nothing waits for it, and the last one stays.
      if (client.waiting == 0 && (!client.loaded || loaded_.models.size() > 1)) {
        client.loaded = !client.loaded;
        set_rate(model, client.rate);
      }
      scheduler_->set_model(all_.models[model], chance(0.5));
      return change_models();
    case 4:
    case 5:
      if (device.jobs == 0) device.last_awake = now_;
      return governor.set_job_count(device.jobs = below(4), now_);
    case 6:
      return governor.on_job_usage(chance(0.5) ? below(2) * 1e6 : between(0.01, 8), now_);
    case 7:
      device.profiling = chance(0.4);
      device.forwarding = chance(0.3);
      return;
    case 8:
      if (all_.devices[0].kind != DeviceKind::kCuda) return;
      return governor.set_sharing({.only_when_idle = chance(0.3),
                                   .share_can_change = chance(0.5),
                                   .restart_cost = from_ms(between(1, 2000)),
                                   .pause_delay = from_ms(between(0.1, 50))},
                                  now_);
    default:
      // The whole machine stands still, as under a snapshot, and every timer fires late.
      now_ += from_ms(chance(0.9) ? between(1, 100) : between(100, 3000));
      for (Device& each : devices_) each.last_awake = now_;
      for (int each = 0; each < std::ssize(clients_); ++each) set_rate(each, clients_[each].rate);
      ++counts_["stalls"];
  }
}

void World::change_models() {
  loaded_ = all_;
  std::erase_if(loaded_.models, [&](const ModelSpec& model) {
    return !clients_[scheduler_->index_of(model.name)].loaded;
  });
  for (Client& client : clients_) client.arrivals_at_last_change = client.arrivals;
  adopt(plan_node(loaded_).plan);
  replanner_.emplace(loaded_, plan_, 10s, now_);
  ++counts_["changes of models"];
}

void World::replan() {
  std::vector<uint64_t> totals;
  for (const ModelSpec& spec : loaded_.models) {
    const int model = scheduler_->index_of(spec.name);
    const double drift = scheduler_->drift(model);
    require(drift > 0 && std::isfinite(drift), "a model's drift is a positive number");
    replanner_->set_drift(totals.size(), drift);
    totals.push_back(clients_[model].arrivals - clients_[model].arrivals_at_last_change);
  }
  replanner_->observe(totals, now_);
  if (!replanner_->wants_review(now_)) return;
  const std::optional<NodePlan> next = replanner_->review(now_);
  if (!next) return;
  if (faulty_ && chance(0.2)) {
    ++counts_["failed switches"];
    return replanner_->set_plan(plan_);
  }
  counts_["moves of slices"] += same_slices(plan_, next->plan) ? 0 : 1;
  adopt(next->plan);
}

void World::adopt(const Plan& plan) {
  const std::optional<std::string> fault = plan_fault(loaded_, plan);
  require(!fault, fault.value_or("").c_str());
  counts_["requests moved by a plan"] += waiting_.size();
  scheduler_->adopt(plan_ = plan, all_.profiles, now_);
}

}  // namespace cotenant::testing
