#include "sim/fleet/batch.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace cotenant::fleet {
namespace {

void sort_largest_first(Batch& batch, const Trace& trace) {
  if (batch.size() < 2) return;
  std::ranges::stable_sort(batch, std::greater<>(), [&](const Job* job) {
    return std::max(job->util, job->memory_gib / trace.gpu_memory_gib);
  });
}

void start_in_order(const Batch& batch, Cluster& cluster) {
  for (const Job* job : batch) cluster.start(*job);
}

// Each GPU is held for as long as its slowest job takes.
double cost_of(const Batch& batch, bool overbooks, const Trace& trace, const Settings& settings) {
  BestFit packer(settings.sharing, settings.max_slowdown);
  packer.allow_overbooking(overbooks);
  Cluster trial(trace, settings.sharing, 0, packer);
  start_in_order(batch, trial);
  double cost = 0;
  for (const Gpu& gpu : trial.gpus()) {
    double slowest = 1;
    for (const Resident& resident : gpu.residents) {
      slowest = std::min(slowest, trial.running(resident.slot).speed);
    }
    cost += 1 / std::max(slowest, 1 / settings.max_slowdown);
  }
  return cost;
}

}  // namespace

void start_largest_first(Batch& batch, const Trace& trace, Cluster& cluster) {
  sort_largest_first(batch, trace);
  start_in_order(batch, cluster);
}

void start_opening_batch(const Batch& batch, const Trace& trace, const Settings& settings,
                         BestFit& packer, Cluster& cluster) {
  Batch by_size = batch;
  sort_largest_first(by_size, trace);
  Batch inference_first = by_size;
  std::ranges::stable_partition(inference_first,
                                [](const Job* job) { return job->kind == Kind::kInference; });

  const Batch* best = &batch;
  bool best_overbooks = false;
  double least_cost = INFINITY;
  for (const bool overbooks : {false, true}) {
    for (const Batch* order : std::array<const Batch*, 3>{&by_size, &inference_first, &batch}) {
      const double cost = cost_of(*order, overbooks, trace, settings);
      if (cost >= least_cost - kRounding) continue;
      least_cost = cost;
      best = order;
      best_overbooks = overbooks;
    }
  }
  packer.allow_overbooking(best_overbooks);
  start_in_order(*best, cluster);
  packer.allow_overbooking(true);
}

}  // namespace cotenant::fleet
