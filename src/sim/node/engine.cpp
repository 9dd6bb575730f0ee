#include "sim/node/engine.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "sim/node/plan_check.h"
#include "util/error.h"

namespace cotenant::sim {
namespace {

Arrivals arrivals_of(const ModelSpec& spec, const Settings& settings) {
  const uint64_t seed = seed_for(settings.seed, spec.name);
  if (const auto found = settings.steps.find(spec.name); found != settings.steps.end()) {
    std::vector<RateStep> steps = found->second;
    for (RateStep& step : steps) step.rate *= settings.load;
    return Arrivals::stepped(std::move(steps), seed);
  }
  const double rate = offered_rate(spec, settings);
  const std::vector<Time>& trace = trace_of(spec, settings);
  return trace.empty() || rate == 0 ? Arrivals::poisson(rate, seed) : Arrivals::traced(trace, rate);
}

}  // namespace

Engine::Engine(const PlanInput& input, const Plan& plan, const Settings& settings)
    : input_(input),
      settings_(settings),
      services_(input, settings),
      scheduler_(input.devices, services_.models(), settings.governor, Time(0)),
      agenda_(scheduler_.device_count() + services_.size()),
      random_(settings.seed) {
  add_devices();
  adopt(plan);
  if (settings.replan_period) {
    replanner_.emplace(input, plan, *settings.replan_period, now_);
    next_look_ = Replanner::kObserveEvery;
  }
  for (size_t service = 0; service < services_.size(); ++service) {
    arrivals_.push_back(arrivals_of(services_.spec(service), settings));
    schedule_arrival(service);
  }
}

void Engine::add_devices() {
  for (int device = 0; device < scheduler_.device_count(); ++device) {
    const DeviceSpec& spec = spec_of(input_.devices, device);
    std::vector<JobSpec> jobs = settings_.jobs;
    std::erase_if(jobs, [&](const JobSpec& job) { return job.device != device; });
    std::optional<Training> training;
    if (!jobs.empty()) {
      training.emplace(std::move(jobs), settings_.device, scheduler_.governor(device), spec.units);
    }
    devices_.emplace_back(spec, input_.interference, settings_, std::move(training));
  }
}

void Engine::adopt(const Plan& plan) {
  check_plan_fits(plan, input_, services_.models());
  scheduler_.adopt(plan, input_.profiles, now_);
  for (size_t service = 0; service < services_.size(); ++service) {
    if (offered_rate(services_.spec(service), settings_) == 0) continue;
    for (const int model : services_.models_of(service)) {
      if (scheduler_.is_placed(model)) continue;
      throw InputError("the plan has no slice for '{}'", services_.models()[model].name);
    }
  }
  if (layouts_.empty() || !same_slices(layouts_.back().plan, plan))
    layouts_.push_back({now_, plan});
  services_.set_budgets(plan.budgets);
  costs_.clear();
  for (const Scheduler::SliceState& slice : scheduler_.slices()) {
    slices_to_start_.push_back(static_cast<int>(costs_.size()));
    std::vector<Costs>& costs = costs_.emplace_back();
    for (const Placement& placement : slice.planned.models) {
      costs.push_back(costs_of(slice, placement));
    }
  }
  for (int device = 0; device < scheduler_.device_count(); ++device) touch(device);
  submit_ready();
  settle_touched();
}

Engine::Costs Engine::costs_of(const Scheduler::SliceState& slice,
                               const Placement& placement) const {
  const std::vector<ModelSpec>& models = services_.models();
  const auto model = std::ranges::find(models, placement.model, &ModelSpec::name);
  const std::string& device = spec_of(input_.devices, slice.device).name;
  const Curve& curve = *input_.profiles.find(model->profile, device, slice.planned.size);
  Costs costs{static_cast<int>(model - models.begin())};
  for (int rows = 0; rows <= placement.batch; ++rows) {
    costs.by_rows.push_back(
        {from_ms(curve.latency_ms(rows) * settings_.drift) + settings_.batch_overhead,
         pressure_of(curve, rows), slice.first_unit, slice.planned.size});
  }
  return costs;
}

Results Engine::run() {
  Results results;
  while (now_ < settings_.length) {
    run_until(std::min(now_ + settings_.window, settings_.length));
    if (settings_.window == kNever) continue;
    for (size_t service = 0; service < services_.size(); ++service) {
      services_.tally(service).close_window();
    }
    for (Device& device : devices_) {
      if (device.training()) device.training()->close_window();
    }
  }
  for (int device = 0; device < scheduler_.device_count(); ++device) {
    if (devices_[device].training()) devices_[device].training()->report(device, results);
  }
  while (!services_.idle()) {
    if (agenda_.first().time >= kNever) throw InputError("the run would last for decades");
    step();
  }
  for (size_t service = 0; service < services_.size(); ++service) {
    results.models[services_.spec(service).name] = services_.tally(service).result();
  }
  results.layouts = layouts_;
  return results;
}

void Engine::run_until(Time end) {
  while (now_ < end) {
    const Time stop = std::min(end, next_look_);
    while (agenda_.first().time < stop) step();
    now_ = stop;
    if (now_ == next_look_) follow_rates();
  }
  for (int device = 0; device < scheduler_.device_count(); ++device) {
    if (devices_[device].training()) touch(device);
  }
  settle_touched();
}

// As in the server, the rates are not looked at while a switch is being prepared.
void Engine::follow_rates() {
  next_look_ = now_ + Replanner::kObserveEvery;
  if (next_plan_) {
    adopt(*std::exchange(next_plan_, std::nullopt));
    return;
  }
  replanner_->observe(services_.calls(), now_);
  if (!replanner_->wants_review(now_)) return;
  for (size_t model = 0; model < input_.models.size(); ++model) {
    replanner_->set_drift(model, scheduler_.drift(static_cast<int>(model)));
  }
  if (std::optional<NodePlan> next = replanner_->review(now_)) {
    next_plan_ = std::move(next->plan);
    next_look_ = now_ + settings_.switch_delay;
  }
}

void Engine::step() {
  const auto [time, actor] = agenda_.first();
  now_ = time;
  if (actor < devices_.size()) {
    finish_batches(static_cast<int>(actor));
  } else {
    services_.call(actor - devices_.size(), now_);
    schedule_arrival(actor - devices_.size());
  }
  submit_ready();
  settle_touched();
}

void Engine::schedule_arrival(size_t service) {
  const Time next = arrivals_[service].next();
  agenda_.set(devices_.size() + service, next < settings_.length ? next : kNever);
}

void Engine::finish_batches(int device) {
  touch(device);
  while (devices_[device].pop_finished(now_, batch_)) {
    scheduler_.finish(batch_, now_);
    if (settings_.on_batch) settings_.on_batch(batch_, now_, scheduler_);
    services_.on_answered(batch_, now_);
    if (batch_.plan_number == scheduler_.plan_number()) slices_to_start_.push_back(batch_.slice);
  }
  if (scheduler_.gathering_ends(device) > now_) return;
  for (int slice = 0; slice < std::ssize(scheduler_.slices()); ++slice) {
    if (scheduler_.end_gathering(slice, now_)) slices_to_start_.push_back(slice);
  }
}

// All that is ready goes in before any batch starts, so that a pipeline's parallel stages of one
// model can share a batch.
void Engine::submit_ready() {
  for (const Request& request : services_.ready()) {
    if (const std::optional<int> slice = scheduler_.submit(request, now_)) {
      slices_to_start_.push_back(*slice);
    } else {
      services_.on_refused(request);
    }
  }
  services_.ready().clear();
  for (const int slice : slices_to_start_) start_batches(slice);
  slices_to_start_.clear();
  for (const Dropped& dropped : scheduler_.dropped()) services_.on_refused(dropped.request);
  scheduler_.dropped().clear();
}

void Engine::start_batches(int slice) {
  const int device = scheduler_.slices()[slice].device;
  if (devices_[device].training()) touch(device);
  while (scheduler_.take(slice, now_, batch_)) {
    const Costs& costs = *std::ranges::find(costs_[slice], batch_.model, &Costs::model);
    Device::Work work = costs.by_rows[batch_.rows];
    if (settings_.jitter > 0) work.alone = jittered(work.alone);
    devices_[device].start(batch_, work, now_);
    touch(device);
  }
}

// Log-normal, by Box and Muller's transform.
Duration Engine::jittered(Duration mean) {
  const double variance = std::log1p(settings_.jitter * settings_.jitter);
  const double radius = std::sqrt(2 * variance * random_.exponential());
  const double normal = radius * std::cos(2 * std::numbers::pi * random_.uniform());
  return scaled(mean, std::exp(normal - variance / 2));
}

void Engine::touch(int device) {
  if (touched_.empty() || touched_.back() != device) touched_.push_back(device);
}

void Engine::settle_touched() {
  for (const int device : touched_) {
    agenda_.set(device, std::min(devices_[device].settle(now_), scheduler_.gathering_ends(device)));
  }
  touched_.clear();
}

}  // namespace cotenant::sim
