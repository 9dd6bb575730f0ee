#include <algorithm>
#include <set>
#include <utility>

#include "policy/priority_levels.h"
#include "policy/scheduling/scheduler.h"
#include "util/error.h"

// How the scheduler goes from one layout to the next.
namespace cotenant {
namespace {

// A governor starts afresh once a model's time alone has moved by this factor.
constexpr double kChangedTime = 1.25;

bool is_much_the_same(const DeviceView& a, const DeviceView& b) {
  const auto alike = [](const auto& x, const auto& y) {
    const auto [least, most] = std::minmax(x.second.alone, y.second.alone);
    return x.first == y.first && x.second.slo == y.second.slo &&
           most <= scaled(least, kChangedTime);
  };
  return a.slices == b.slices && std::ranges::equal(a.models, b.models, alike);
}

bool share_units(const SliceLayout& a, const SliceLayout& b) {
  return a.first_unit < b.first_unit + b.size.units && b.first_unit < a.first_unit + a.size.units;
}

}  // namespace

void Scheduler::adopt(const LayoutChange& change, Time now) {
  for (const AddedModel& added : change.added) add_model(added);
  std::map<int, std::vector<Request>> moved;
  const auto withdraw_from = [&](const SliceLayout& slice) {
    for (const LaneLayout& lane : slice.lanes) {
      if (!moved.contains(lane.model)) moved[lane.model] = withdraw(lane.model);
    }
  };
  for (const auto& [device, layout] : change.devices) {
    for (const int number : slices_of(device)) withdraw_from(slices_[number]->layout);
    for (const SliceLayout& slice : layout) withdraw_from(slice);
  }
  for (const auto& [index, requests] : moved) {
    std::erase_if(models_[index]->routes, [&](const Route& route) {
      return change.devices.contains(slices_[route.slice]->device);
    });
  }
  for (const auto& [device, layout] : change.devices) lay_out(device, layout, now);
  for (auto& [index, requests] : moved) {
    weigh_routes(*models_[index]);
    place(index, std::move(requests), now);
  }
  for (const int model : change.removed) remove_model(model);
}

void Scheduler::add_model(const AddedModel& added) {
  if (added.index >= std::ssize(models_)) models_.resize(added.index + 1);
  check(!models_[added.index], "a new model has an index that is free");
  auto model = std::make_unique<ModelState>();
  model->spec = added.spec;
  model->usage = added.predecessor ? models_[*added.predecessor]->usage : std::make_shared<Usage>();
  if (added.keeps_timings) {
    model->estimators = models_[*added.predecessor]->estimators;
    model->recent = models_[*added.predecessor]->recent;
    model->history = models_[*added.predecessor]->history;
  }
  models_[added.index] = std::move(model);
  model_order_.push_back(added.index);
}

void Scheduler::remove_model(int model) {
  check(!is_placed(model) && waiting(model) == 0, "a model goes once nothing is left of it");
  for (const auto& slice : slices_) {
    if (!slice) continue;
    for (RunningBatch& batch : slice->running) {
      if (batch.model == model) batch.model = -1;
    }
  }
  models_[model].reset();
  std::erase(model_order_, model);
}

void Scheduler::lay_out(int device, const DeviceLayout& layout, Time now) {
  DeviceState& state = devices_[device];
  std::vector<int> numbers;
  for (const SliceLayout& slice : layout) {
    const int number = keep_or_add_slice(device, slice);
    slices_[number]->position = static_cast<int>(numbers.size());
    set_lanes(number, slice.lanes);
    numbers.push_back(number);
  }
  for (const int number : std::exchange(state.slices, numbers)) {
    if (std::ranges::count(numbers, number) > 0) continue;
    set_lanes(number, {});
    slices_[number]->is_retired = true;
  }
  assign_instances(device);
  if (DeviceView view = view_of(device); !is_much_the_same(view, state.view)) {
    state.governor.on_layout(state.view = std::move(view), now);
  }
  review_retired(device);
  for (const int number : numbers) tell_governor(number, now);
}

int Scheduler::keep_or_add_slice(int device, const SliceLayout& layout) {
  for (const int number : slices_of(device)) {
    const SliceLayout& old = slices_[number]->layout;
    if (old.first_unit == layout.first_unit && old.size == layout.size) return number;
  }
  auto free = std::ranges::find_if(slices_, [](const auto& slice) { return !slice; });
  if (free == slices_.end()) free = slices_.emplace(free);
  *free = std::make_unique<SliceState>(
      SliceState{++slices_made_, device, layout,
                 Dispatcher(layout.size.streams, can_preempt(*devices_[device].spec, layout.size),
                            devices_[device].spec->kind == DeviceKind::kCuda),
                 1.0 * layout.size.units / layout.size.streams / devices_[device].spec->units});
  return static_cast<int>(free - slices_.begin());
}

void Scheduler::set_lanes(int number, std::vector<LaneLayout> lanes) {
  SliceState& slice = *slices_[number];
  std::vector<Tenant> tenants;
  for (const LaneLayout& lane : lanes) {
    ModelState& model = *models_[lane.model];
    if (lane.budget_ms) model.spec.slo_ms = lane.budget_ms;
    const std::pair kind(devices_[slice.device].spec, slice.layout.size);
    Estimator& estimator = model.estimators.try_emplace(kind, *lane.curve).first->second;
    model.routes.push_back({number, static_cast<int>(tenants.size()), &estimator});
    tenants.push_back({lane.model, &model.spec, lane.batch, lane.rate, &estimator, lane.mix});
  }
  slice.dispatcher.set_tenants(tenants);
  slice.layout.lanes = std::move(lanes);
}

void Scheduler::weigh_routes(ModelState& model) const {
  double total = 0;
  for (const Route& route : model.routes) total += lane_of(route).rate;
  for (Route& route : model.routes) {
    route.weight =
        total > 0 ? lane_of(route).rate / total : 1.0 / static_cast<double>(model.routes.size());
    route.credit = 0;
  }
}

DeviceView Scheduler::view_of(int device) const {
  DeviceView view;
  for (const int number : slices_of(device)) {
    const SliceLayout& slice = slices_[number]->layout;
    view.slices.push_back({slice.size.units, slice.size.streams});
    for (int index = 0; index < std::ssize(slice.lanes); ++index) {
      const LaneLayout& lane = slice.lanes[index];
      const ModelState& model = *models_[lane.model];
      const ModelSpec& spec = model.spec;
      if (!spec.slo_ms) continue;
      view.slices.back().levels[lane.model] = slices_[number]->dispatcher.level_of(index);
      const Estimator& estimator = model.estimators.at({devices_[device].spec, slice.size});
      DeviceView::Model& seen = view.models[lane.model];
      seen = {from_ms(*spec.slo_ms), 1 - spec.percentile / 100,
              std::max(seen.alone, estimator.predict(1, 1)),
              spec.set_point_ms.value_or(*spec.slo_ms)};
    }
  }
  return view;
}

// Frees the retired slices that have no batch left. Jobs, and the slices that took over the units
// of the others, wait for those that are not overdue.
void Scheduler::review_retired(int device) {
  std::vector<const SliceLayout*> in_the_way;
  for (std::unique_ptr<SliceState>& slice : slices_) {
    if (!slice || slice->device != device || !slice->is_retired) continue;
    if (slice->running.empty()) {
      slice.reset();
    } else if (slice->dispatcher.busy()) {
      in_the_way.push_back(&slice->layout);
    }
  }
  governor(device).on_retired_work(!in_the_way.empty());
  for (const int number : slices_of(device)) {
    SliceState& slice = *slices_[number];
    const bool is_blocked = std::ranges::any_of(
        in_the_way, [&](const SliceLayout* old) { return share_units(*old, slice.layout); });
    if (std::exchange(slice.is_blocked, is_blocked) && !is_blocked) woken_.push_back(number);
  }
}

}  // namespace cotenant
