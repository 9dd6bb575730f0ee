#include "policy/planner/slice_types.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "policy/arrangement.h"
#include "policy/planner/device_space.h"
#include "policy/planner/sharing.h"
#include "policy/priority_levels.h"

namespace cotenant::planner {
namespace {

constexpr double kHarmlessLaunchWait = 0.01;  // Of the shortest SLO.

// The most pressure that the rest of a device can put on a slice, or nothing if no slice fits
// there.
std::optional<Pressure> worst_neighbours(const PlanInput& input, const std::vector<Demand>& demands,
                                         const DeviceSpec& device, int units) {
  DeviceSpace rest(device);
  rest.take(units);
  std::map<int, Pressure> by_units;
  for (const Demand& demand : demands) {
    for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
      if (!rest.fits(size.units)) continue;
      Pressure& worst = by_units[size.units];
      for (const ProfileRow& row : curve.rows()) {
        worst.l2 = std::max(worst.l2, row.l2_util.value_or(0));
        worst.dram = std::max(worst.dram, row.dram_util.value_or(0));
        worst.known = worst.known && row.l2_util && row.dram_util;
      }
    }
  }
  if (by_units.empty()) return std::nullopt;
  LayoutValues::ValueBySize l2;
  LayoutValues::ValueBySize dram;
  bool known = true;
  for (const auto& [size, pressure] : by_units) {
    l2.emplace_back(size, pressure.l2);
    dram.emplace_back(size, pressure.dram);
    known = known && pressure.known;
  }
  return Pressure{LayoutValues(rest, l2).of(rest), LayoutValues(rest, dram).of(rest), known};
}

double assumed_slowdown(const Interference& model, const Curve& curve, const Pressure& others,
                        Neighbour neighbour) {
  if (neighbour == Neighbour::kTypical) {
    return model.slowdown(pressure_of(curve, curve.max_batch()),
                          {others.l2 / 2, others.dram / 2, others.known});
  }
  double worst = others.known ? 1 : model.constant;
  for (const ProfileRow& row : curve.rows()) {
    // A fitted weight may be negative, and then the worst neighbour is the one without that load.
    for (const Pressure& corner :
         {Pressure{others.l2, others.dram}, Pressure{others.l2, 0}, Pressure{0, others.dram}}) {
      worst = std::max(worst, model.slowdown(pressure_of(curve, row.batch), corner));
    }
  }
  return worst;
}

// That of the longest rows among the requests that can be on time, or else of the shortest.
double largest_timely_size(const BatchTimes& times, const Demand& demand) {
  double size = std::ranges::min(*demand.mix, {}, &RequestKind::size).size;
  for (const RequestKind& kind : *demand.mix) {
    if (kind.size > size && can_be_timely(times, demand, kind)) size = kind.size;
  }
  return size;
}

// The streams that launch beside a slice's own.
struct LaunchRivals {
  int streams = 0;
  double launch_ms = 0;  // The longest.
};

// The rest of the device is taken to be cut as finely as this slice, or more so where that is
// harmless.
LaunchRivals launch_rivals(const PlanInput& input, const std::vector<Demand>& demands,
                           const DeviceSpec& device, SliceSize own) {
  if (own.own_worker) return {};
  DeviceSpace rest(device);
  rest.take(own.units);
  LaunchRivals rivals;
  double shortest_slo_ms = 1e300;
  for (const Demand& demand : demands) {
    shortest_slo_ms = std::min(shortest_slo_ms, demand.slo_ms);
    for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
      if (rest.fits(size.units)) rivals.launch_ms = std::max(rivals.launch_ms, curve.launch_ms());
    }
  }
  if (rivals.launch_ms == 0) return {};
  const int alike = std::clamp(rest.units() / own.units, 1, rest.slices_left()) * own.streams;
  const double harmless = kHarmlessLaunchWait * shortest_slo_ms / rivals.launch_ms;
  rivals.streams = std::max(alike, static_cast<int>(std::min<double>(harmless, rest.units())));
  return rivals;
}

// What the search assumes of a slice's neighbours. The default is that there are none.
struct Surroundings {
  bool has_neighbours = false;
  std::optional<Pressure> pressure;
  LaunchRivals rivals;
  Neighbour neighbour = Neighbour::kWorst;

  Contention contention(const Interference& model, const DeviceSpec& device,
                        const Curve& curve) const {
    Contention felt;
    if (has_neighbours) felt.slowdown = unmeasured_slowdown(model, device, curve);
    if (pressure) felt.slowdown = assumed_slowdown(model, curve, *pressure, neighbour);
    if (const double own_ms = curve.launch_ms(); own_ms > 0) {
      const double each_ms = std::max(own_ms, rivals.launch_ms);
      felt.launch_wait_ms = rivals.streams * each_ms / (neighbour == Neighbour::kWorst ? 1 : 2);
    }
    return felt;
  }
};

SliceType make_shape(const PlanInput& input, const std::vector<Demand>& demands, int spec,
                     SliceSize size, const Surroundings& around) {
  const DeviceSpec& device = input.devices[spec];
  const std::vector<SharedLoad> loads = whole_loads(demands);
  const int engines = engine_count(input, device, loads);
  SliceType shape{.spec = spec,
                  .size = size,
                  .preempts = can_preempt(device, size),
                  .memory_mib = DeviceSpace(device).slice_memory_mib(size.units),
                  .worker_mib = worker_memory_mib(device, size, engines)};
  if (around.rivals.streams > 0) shape.most_streams = size.streams + around.rivals.streams;
  if (shape.worker_mib > 0) shape.most_streams = kMostOwnWorkers / engines;
  const std::vector<StreamMates> mates = stream_mates(input, device, size, loads);
  // Only on the one slice that there is are the other demands sure to be a demand's mates.
  const bool has_all = !around.has_neighbours && device_count(input.devices) == 1;
  const bool is_wary = around.neighbour == Neighbour::kWorst;
  shape.costs.resize(demands.size());
  for (size_t d = 0; d < demands.size(); ++d) {
    const Curve* curve = input.profiles.find(demands[d].profile, device.name, size);
    if (curve == nullptr) continue;
    shape.is_gpu = is_on_gpu(device, *curve);
    Contention felt = around.contention(input.interference, device, *curve);
    if (has_all || (is_wary && mates[d].are_heavier)) felt.mates = mates[d];
    if ((around.has_neighbours || size.streams > 1) &&
        (is_wary || device_count(input.devices) == 1)) {
      const int at_once = around.has_neighbours ? engines : std::min(engines, size.streams);
      felt.slowdown *= turn_taking_slowdown(device, at_once);
    }
    shape.costs[d] = BatchCosts(BatchTimes(*curve, size.streams, felt), demands[d],
                                shape.memory_mib - shape.worker_mib);
  }
  return shape;
}

// Workers for slices cost memory, and time at each change of plan. Unless they are asked for, they
// are worth that only to a model that is not captured, and the profiler measures them for those.
// One that was only estimated, or that lost its graphs later, has slices without neighbours
// instead.
bool wants_own_workers(const PlanInput& input, const std::vector<Demand>& demands,
                       const DeviceSpec& device) {
  if (device.arrangement == Arrangement::kMps) return true;
  for (const Demand& demand : demands) {
    for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
      const bool is_unprofiled = device.kind == DeviceKind::kCuda && size.units < device.units &&
                                 curve.rows().front().neighbours == 0;
      if (size.own_worker || (is_unprofiled && is_launch_bound(curve))) return true;
    }
  }
  return false;
}

struct DeviceSizes {
  std::set<SliceSize> all;
  std::set<int> largest;  // Of each demand.
};

DeviceSizes sizes_of(const PlanInput& input, const std::vector<Demand>& demands,
                     const DeviceSpec& device) {
  const bool has_own_workers = wants_own_workers(input, demands, device);
  const bool is_fixed = device.arrangement == Arrangement::kMps;
  DeviceSizes sizes;
  for (const Demand& demand : demands) {
    int most = 0;
    const auto offer = [&](SliceSize size) {
      if (!allows(device, size) || !DeviceSpace(device).fits(size.units)) return;
      sizes.all.insert(size);
      most = size.units;
    };
    for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
      offer(size);
      if (has_own_workers && (size.streams == 1 || device.kind == DeviceKind::kCpu) &&
          (is_fixed || size.units < device.units)) {
        offer({size.units, size.streams, true});
      }
    }
    sizes.largest.insert(most);
  }
  if (device.arrangement == Arrangement::kTurns || device.arrangement == Arrangement::kStreams) {
    std::erase_if(sizes.all, [&](SliceSize size) { return !sizes.largest.contains(size.units); });
  }
  return sizes;
}

}  // namespace

BatchCosts::BatchCosts(const BatchTimes& times, const Demand& demand, double memory_mib,
                       int most_rows)
    : times_(times),
      demand_{.has_slo = demand.has_slo,
              .slo_ms = demand.slo_ms,
              .max_batch = demand.max_batch,
              .mix = demand.mix},
      is_uniform_(times.spread() == 0 && is_one_profiled_row(*demand.mix)),
      can_batch_(planner::can_batch(times.curve(), demand)),
      request_ms_(lone_request_ms(times, demand)) {
  const Curve& curve = times.curve();
  const int last = std::min(
      {curve.max_batch(), demand.max_batch > 0 ? demand.max_batch : kLargestBatch, most_rows});
  const int covering = timely_rows(times, demand);
  const double size = largest_timely_size(times, demand);
  const bool has_memory =
      std::ranges::any_of(curve.rows(), [](const auto& row) { return row.memory_mib.has_value(); });
  double latency = 0;
  double memory = 0;
  int efficient = 1;
  for (int batch = 1; batch <= last; ++batch) {
    latency = std::max(latency, times.mean_ms(batch, size));
    if (has_memory) memory = std::max(memory, curve.memory_mib(batch).value_or(0));
    if (memory > memory_mib || (batch > covering && latency > demand.slo_ms)) break;
    latency_ms_.push_back(latency);
    if (has_memory) memory_mib_.push_back(memory);
    if (batch * latency_ms(efficient) > efficient * latency * (1 + 1e-9)) efficient = batch;
    efficient_.push_back(efficient);
  }
  covering_batch_ = std::min(covering, max_batch());
}

const Batching& BatchCosts::batching(double most_requests, double most_ms,
                                     Oversize oversize) const {
  std::vector<Batching>& all = batchings_[static_cast<size_t>(oversize)];
  if (all.empty()) all = batchings_of(times_, demand_, max_batch(), oversize);
  size_t last = 0;
  while (last + 1 < all.size() && all[last + 1].depth <= most_requests &&
         all[last + 1].longest_ms <= most_ms) {
    ++last;
  }
  return all[last];
}

double BatchCosts::work_ms(double most_requests, double most_ms) const {
  if (!is_uniform_) return batching(most_requests, most_ms, Oversize::kRunsWhole).work_ms;
  const int batch = efficient_batch(most_requests, most_ms);
  return latency_ms(batch) / batch;
}

int BatchCosts::efficient_batch(double most_rows, double most_ms) const {
  int batch = static_cast<int>(std::clamp<double>(most_rows, 1, max_batch()));
  if (latency_ms(batch) > most_ms) {
    const auto begin = latency_ms_.begin();
    batch = std::max<int>(1, std::upper_bound(begin, begin + batch, most_ms) - begin);
  }
  return efficient_[batch - 1];
}

int BatchCosts::generous_batch(double most_ms) const {
  if (times_.spread() == 0) return efficient_batch(max_batch(), most_ms);
  return std::max<int>(1, std::ranges::upper_bound(latency_ms_, most_ms) - latency_ms_.begin());
}

std::vector<SliceType> slice_types_of(const PlanInput& input, const std::vector<Demand>& demands,
                                      Neighbour neighbour) {
  std::vector<SliceType> slice_types;
  for (int spec = 0; spec < std::ssize(input.devices); ++spec) {
    const DeviceSpec& device = input.devices[spec];
    const auto [sizes, largest] = sizes_of(input, demands, device);
    const bool interfere = slices_interfere(device) && !input.interference.none();
    for (const SliceSize size : sizes) {
      DeviceSpace rest(device);
      rest.take(size.units);
      const Surroundings around{
          rest.fits(sizes.begin()->units),
          interfere ? worst_neighbours(input, demands, device, size.units) : std::nullopt,
          launch_rivals(input, demands, device, size), neighbour};
      slice_types.push_back(make_shape(input, demands, spec, size, around));
      const bool feels_them =
          around.pressure || around.rivals.streams > 0 ||
          (around.has_neighbours &&
           std::ranges::any_of(slice_types.back().costs, [](const BatchCosts& costs) {
             return costs && costs.times().contention().slowdown > 1;
           }));
      if (feels_them && (2 * size.units > device.units || largest.contains(size.units))) {
        slice_types.emplace_back(make_shape(input, demands, spec, size, {.neighbour = neighbour}))
            .alone = true;
      }
    }
  }
  return slice_types;
}

bool can_share_a_device(const std::vector<const SliceType*>& device) {
  int streams = 0;
  for (const SliceType* shape : device) streams += shape->size.streams;
  return std::ranges::all_of(device, [&](const SliceType* shape) {
    return streams <= shape->most_streams && shape->size.own_worker == device[0]->size.own_worker;
  });
}

std::optional<double> fastest_ms(const std::vector<SliceType>& slice_types, int demand) {
  std::optional<double> fastest;
  for (const SliceType& shape : slice_types) {
    const BatchCosts& costs = shape.costs[demand];
    if (costs && (!fastest || costs.request_ms() < *fastest)) fastest = costs.request_ms();
  }
  return fastest;
}

const SliceType* whole_device(const std::vector<SliceType>& slice_types, int spec) {
  const auto rank = [](const SliceType& shape) {
    const auto runs = std::ranges::count_if(shape.costs, &BatchCosts::operator bool);
    return std::tuple(runs, shape.size.units, !shape.size.own_worker, -shape.size.streams,
                      shape.alone);
  };
  const SliceType* best = nullptr;
  for (const SliceType& shape : slice_types) {
    if (shape.spec == spec && (best == nullptr || rank(shape) > rank(*best))) best = &shape;
  }
  return best;
}

}  // namespace cotenant::planner
