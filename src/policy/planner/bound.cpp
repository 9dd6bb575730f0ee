#include <algorithm>
#include <cmath>

#include "policy/planner/demand.h"
#include "policy/planner/device_space.h"
#include "policy/planner/forecast.h"

// Give each request of each model any price. No device can serve more worth in time than its best
// layout does, with each slice saturated by its most valuable model at its best batch within the
// SLO. So the worth of the requests that must be on time, over that, is a lower bound on devices,
// whatever the prices. The search for good prices can make it tighter, but never wrong.
namespace cotenant {
namespace {

using planner::Demand;

constexpr int kPriceSteps = 400;

// By units and then by demand, in requests a second.
using Capacities = std::map<int, std::vector<double>>;

// A trace's last request may be answered an SLO after it ends.
double on_time_rate(const Demand& demand) {
  const double rate = demand.trace == nullptr
                          ? demand.stated_rate
                          : static_cast<double>(demand.trace->size()) * demand.burst * 1000 /
                                (to_ms(demand.trace->back()) + demand.slo_ms);
  return rate * (1 - demand.owner_miss);
}

// The least of a stream's time that such a request takes, however it is joined or split. Infinite
// if it cannot be on time. With a spread, any batch may be by luck.
double least_work_ms(const Curve& curve, const Demand& demand, const RequestKind& kind,
                     double memory_mib) {
  const bool has_limit = demand.has_slo && curve.spread() == 0;
  double least = HUGE_VAL;
  const auto try_batch = [&](int rows) {
    const double latency = curve.latency_ms(rows, kind.size);
    if (has_limit && latency > demand.slo_ms) return;
    if (curve.memory_mib(std::min(rows, curve.max_batch())).value_or(0) > memory_mib) return;
    least = std::min(least, latency * kind.rows / rows);
  };
  const int last = std::min(curve.max_batch(), demand.max_batch > 0 ? demand.max_batch : 1 << 16);
  for (int rows = 1; rows <= last; ++rows) try_batch(rows);
  if (kind.rows > last) try_batch(kind.rows);
  return least;
}

// In weighted requests a second. A dispatcher may send a slice only the kind that suits it best.
double best_throughput(const Curve& curve, const Demand& demand, double memory_mib,
                       const std::vector<double>& weights) {
  double best = 0;
  for (size_t k = 0; k < weights.size(); ++k) {
    const double work_ms = least_work_ms(curve, demand, (*demand.mix)[k], memory_mib);
    best = std::max(best, 1000 * weights[k] / work_ms);
  }
  return best;
}

// What each kind of request counts for. Any weights give a true bound, provided that the lightest
// requests which make up the percentile weigh 1 on average. These go by the time that a kind takes
// on the demand's first curve.
std::vector<double> kind_weights(const PlanInput& input, const Demand& demand) {
  const RequestMix& mix = *demand.mix;
  std::vector<double> weights(mix.size(), 1);
  const auto has_curves = [&](const DeviceSpec& device) {
    return !input.profiles.curves(demand.profile, device.name).empty();
  };
  const auto device = std::ranges::find_if(input.devices, has_curves);
  if (mix.size() == 1 || device == input.devices.end()) return weights;
  const Curve& curve = input.profiles.curves(demand.profile, device->name).begin()->second;
  const Demand unlimited{.has_slo = false, .max_batch = demand.max_batch};
  std::vector<std::pair<double, double>> lightest;
  for (size_t k = 0; k < mix.size(); ++k) {
    weights[k] = least_work_ms(curve, unlimited, mix[k], HUGE_VAL);
    lightest.emplace_back(weights[k], mix[k].share);
  }
  std::ranges::sort(lightest);
  double left = 1 - demand.owner_miss;
  double mean = 0;
  for (const auto& [weight, share] : lightest) {
    mean += weight * std::min(left, share) / (1 - demand.owner_miss);
    left -= std::min(left, share);
  }
  for (double& weight : weights) weight = mean > 0 ? weight / mean : 1;
  return weights;
}

Capacities capacities_of(const PlanInput& input, const DeviceSpec& device,
                         const std::vector<Demand>& demands) {
  const planner::DeviceSpace room(device);
  Capacities capacities;
  for (size_t d = 0; d < demands.size(); ++d) {
    const std::vector<double> weights = kind_weights(input, demands[d]);
    for (const auto& [size, curve] : input.profiles.curves(demands[d].profile, device.name)) {
      if (!room.fits(size.units)) continue;
      double& best = capacities.try_emplace(size.units, demands.size()).first->second[d];
      best = std::max(
          best, size.streams *
                    best_throughput(curve, demands[d], room.slice_memory_mib(size.units), weights));
    }
  }
  return capacities;
}

// The most valuable use of a device: its worth, and the rate that it serves of each demand.
std::pair<double, std::vector<double>> best_use(const DeviceSpec& device,
                                                const Capacities& capacities,
                                                const std::vector<double>& prices) {
  planner::LayoutValues::ValueBySize worth;
  std::vector<size_t> chosen;
  for (const auto& [units, rates] : capacities) {
    size_t best = 0;
    for (size_t d = 1; d < rates.size(); ++d) {
      if (rates[d] * prices[d] > rates[best] * prices[best]) best = d;
    }
    worth.emplace_back(units, rates[best] * prices[best]);
    chosen.push_back(best);
  }
  const planner::DeviceSpace room(device);
  planner::LayoutValues layouts(room, worth);
  const std::vector<int> counts = layouts.counts(room);
  std::vector<double> served(prices.size());
  for (size_t i = 0; i < worth.size(); ++i) {
    served[chosen[i]] += counts[i] * capacities.at(worth[i].first)[chosen[i]];
  }
  return {layouts.of(room), served};
}

// The devices that it takes to reach `needed`, the most valuable first. Past those that exist, it
// adds more of the most valuable.
double devices_for(double needed, std::vector<std::pair<double, int>> worth_and_count) {
  std::ranges::sort(worth_and_count, std::greater());
  double devices = 0;
  for (const auto& [worth, count] : worth_and_count) {
    if (worth * count >= needed) return devices + needed / worth;
    devices += count;
    needed -= worth * count;
  }
  return devices + needed / worth_and_count.front().first;
}

double compute_bound(const PlanInput& input, const std::vector<Demand>& demands) {
  std::vector<Capacities> capacities;
  std::vector<double> prices(demands.size());
  std::vector<double> on_time(demands.size());
  for (const DeviceSpec& device : input.devices) {
    for (const auto& [units, rates] :
         capacities.emplace_back(capacities_of(input, device, demands))) {
      for (size_t d = 0; d < demands.size(); ++d) {
        if (rates[d] == 0) continue;
        const double price = units / (rates[d] * device.units);
        prices[d] = prices[d] == 0 ? price : std::min(prices[d], price);
        on_time[d] = on_time_rate(demands[d]);
      }
    }
  }
  double bound = 0;
  const int steps = kPriceSteps + 10 * static_cast<int>(demands.size());
  for (int step = 0; step < steps; ++step) {
    double needed = 0;
    for (size_t d = 0; d < demands.size(); ++d) needed += prices[d] * on_time[d];
    if (needed <= 0) return 0;
    std::vector<std::pair<double, int>> worth_and_count;
    std::pair<double, std::vector<double>> best;
    for (size_t spec = 0; spec < input.devices.size(); ++spec) {
      auto use = best_use(input.devices[spec], capacities[spec], prices);
      worth_and_count.emplace_back(use.first, input.devices[spec].count);
      if (use.first > best.first) best = std::move(use);
    }
    bound = std::max(bound, devices_for(needed, worth_and_count));

    // What the best device serves beyond its part of the demand is priced too high.
    const double cut = 0.1 * std::pow(0.02, static_cast<double>(step) / steps);
    for (size_t d = 0; d < demands.size(); ++d) {
      if (on_time[d] <= 0 || best.second[d] == 0) continue;
      const double excess = best.second[d] / best.first * needed / on_time[d];
      prices[d] *= 1 - cut * std::min(1.0, excess / static_cast<double>(demands.size()));
    }
  }
  return bound;
}

}  // namespace

// Every model is loaded somewhere.
double planner::memory_bound(const PlanInput& input, const std::vector<Demand>& demands) {
  double largest = 0;
  for (const DeviceSpec& device : input.devices) {
    if (!device.memory_mib) return 0;
    largest = std::max(largest, *device.memory_mib);
  }
  std::map<std::string, double> least;
  for (const Demand& demand : demands) {
    for (const DeviceSpec& device : input.devices) {
      for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
        const double memory = curve.memory_mib(1).value_or(0);
        double& known = least.try_emplace(demand.profile, memory).first->second;
        known = std::min(known, memory);
      }
    }
  }
  double total = 0;
  for (const auto& [profile, memory] : least) total += memory;
  return total / largest;
}

int device_lower_bound(const PlanInput& input) {
  const std::vector<Demand> demands = planner::stated_demands(input, {});
  if (demands.empty()) return 0;
  if (input.devices.empty()) return 1;
  const double bound =
      std::max(compute_bound(input, demands), planner::memory_bound(input, demands));
  return static_cast<int>(std::clamp(std::ceil(bound - 1e-9), 1.0, 1e9));
}

}  // namespace cotenant
