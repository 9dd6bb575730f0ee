#include "policy/planner/sharing.h"

#include <algorithm>
#include <set>

#include "policy/arrangement.h"

namespace cotenant::planner {
namespace {

// The rows that arrive in a third of the SLO, as far as a batch of them takes half of it.
int usual_rows(const Curve& curve, const SharedLoad& load) {
  const Demand& demand = *load.demand;
  const int most = std::min(curve.max_batch(), demand.max_batch > 0 ? demand.max_batch : 1 << 30);
  int rows = static_cast<int>(std::clamp<double>(load.rate * demand.slo_ms / 3000, 1, most));
  while (rows > 1 && curve.latency_ms(rows) > demand.slo_ms / 2) rows /= 2;
  return rows;
}

}  // namespace

std::vector<SharedLoad> whole_loads(const std::vector<Demand>& demands) {
  std::vector<SharedLoad> loads;
  loads.reserve(demands.size());
  for (const Demand& demand : demands) loads.push_back({&demand, demand.rate});
  return loads;
}

int engine_count(const PlanInput& input, const DeviceSpec& device,
                 const std::vector<SharedLoad>& loads) {
  std::set<std::string> engines;
  for (const SharedLoad& load : loads) {
    const auto engine = input.engines.find(load.demand->profile);
    if (engine == input.engines.end()) continue;
    if (!input.profiles.curves(engine->first, device.name).empty()) engines.insert(engine->second);
  }
  return std::max(1, static_cast<int>(engines.size()));
}

int turn_taking_slowdown(const DeviceSpec& device, int engines) {
  return device.has_mps ? 1 : engines;
}

double worker_memory_mib(const DeviceSpec& device, SliceSize size, int engines) {
  return size.own_worker && device.kind != DeviceKind::kCpu ? engines * kGpuContextMib : 0;
}

std::vector<StreamMates> stream_mates(const PlanInput& input, const DeviceSpec& device,
                                      SliceSize size, const std::vector<SharedLoad>& loads) {
  std::vector<StreamMates> mates(loads.size());
  if (size.streams == 1 || loads.size() == 1) return mates;
  std::vector<double> time(loads.size());  // On streams, for each second.
  std::vector<double> part(loads.size());
  double all_time = 0;
  double all_parts = 0;  // Weighted by time.
  for (size_t i = 0; i < loads.size(); ++i) {
    const std::string& profile = loads[i].demand->profile;
    const Curve* curve = input.profiles.find(profile, device.name, size);
    if (curve == nullptr || !is_on_gpu(device, *curve)) continue;
    const Curve* alone =
        input.profiles.find(profile, device.name, {size.units, 1, size.own_worker});
    const int rows = usual_rows(*curve, loads[i]);
    mates[i].alone = alone;
    part[i] = alone != nullptr ? part_of_slice(*curve, *alone, rows) : 1;
    time[i] = loads[i].demand->may_flood() ? 1000.0 * size.streams
                                           : loads[i].rate * curve->latency_ms(rows) / rows;
    all_time += time[i];
    all_parts += time[i] * part[i];
  }
  for (size_t i = 0; i < loads.size(); ++i) {
    if (mates[i].alone == nullptr || all_time == 0) {
      mates[i] = {};
      continue;
    }
    mates[i].own_streams = (size.streams - 1) * time[i] / all_time;
    mates[i].others_part = (size.streams - 1) * (all_parts - time[i] * part[i]) / all_time;
    mates[i].own_part = part[i];
    mates[i].are_heavier = all_parts > all_time * part[i];
  }
  return mates;
}

}  // namespace cotenant::planner
