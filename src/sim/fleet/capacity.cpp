#include "sim/fleet/capacity.h"

#include <algorithm>

namespace cotenant::fleet {
namespace {

constexpr int kMostJobsOnGpu = 16;

// The backlog's jobs on one GPU.
struct Filling {
  int jobs = 0;
  double speed = 0;  // Their sum.
};

// Of the counts of jobs that the policy admits, the one that does the most work.
Filling fill(Bookings bookings, Demand demand, const Claim& claim, const Packer& packer,
             const Sharing& sharing) {
  Filling best;
  double most_expected = 0;
  for (int jobs = 1; jobs <= kMostJobsOnGpu; ++jobs) {
    if (bookings.jobs() > 0 && !packer.admits(bookings, claim)) break;
    bookings.add(claim);
    demand.add(claim.kind, claim.load.now);
    const Demand& expected = bookings.recent;
    const double hoped = jobs * sharing.training_speed(expected, sharing.most_awake(expected));
    if (hoped <= most_expected) continue;
    most_expected = hoped;
    best = {jobs, jobs * sharing.training_speed(demand, sharing.most_awake(demand))};
  }
  return best;
}

// Follows one GPU's share of the backlog. A restart stops the job that comes, for its time.
struct Filler {
  Filling filling;
  double since_s = 0;
  double owed_s = 0;
  double done_s = 0;

  void change(double time, const Filling& next, double restart_s) {
    const double work = filling.speed * (time - since_s);
    const double paid = std::min(owed_s, work);
    done_s += work - paid;
    owed_s = std::min(owed_s - paid, std::min(filling.jobs, next.jobs) * restart_s) +
             std::max(0, next.jobs - filling.jobs) * restart_s;
    filling = next;
    since_s = time;
  }
};

Trace inference_of(const Trace& trace) {
  Trace inference{.steps = trace.steps, .gpu_memory_gib = trace.gpu_memory_gib};
  const auto is_inference = [](const Job& job) { return job.kind == Kind::kInference; };
  inference.jobs.reserve(std::ranges::count_if(trace.jobs, is_inference));
  std::ranges::copy_if(trace.jobs, std::back_inserter(inference.jobs), is_inference);
  return inference;
}

}  // namespace

TypicalJob typical_training(const Trace& trace) {
  TypicalJob sum{0, 0};
  double gpu_s = 0;
  for (const Job& job : trace.jobs) {
    if (job.kind != Kind::kTraining) continue;
    const double weight = job.gpus * job.duration_s;
    gpu_s += weight;
    sum.util += weight * job.util;
    sum.memory_gib += weight * job.memory_gib;
  }
  if (gpu_s == 0) return {.memory_gib = trace.gpu_memory_gib / 4, .assumed = true};
  return {std::min(sum.util / gpu_s, 1.0), sum.memory_gib / gpu_s};
}

Capacity training_capacity(const Trace& trace, Policy policy, const Settings& settings, int gpus,
                           const Progress& on_progress) {
  const TypicalJob typical = typical_training(trace);
  const Claim claim{Kind::kTraining, Load::steady(typical.util),
                    typical.memory_gib / trace.gpu_memory_gib};
  const double restart_s = to_seconds(settings.sharing.device.restart_cost);
  const Filling when_free = fill({}, {}, claim, *make_packer(policy, settings), settings.sharing);

  // A cluster numbers its GPUs from 0 and takes the lowest that is free, so these are the first.
  std::vector<Filler> fillers;
  Observers observers{on_progress};
  observers.on_change = [&](const Cluster& cluster, const Packer& packer, int index) {
    fillers.resize(cluster.gpus().size(), {cluster.now() > 0 ? when_free : Filling()});
    const Gpu& gpu = cluster.gpus()[index];
    fillers[index].change(cluster.now(),
                          fill(gpu.bookings, gpu.demand, claim, packer, settings.sharing),
                          cluster.now() > 0 ? restart_s : 0);
  };
  Settings own_pools = settings;
  own_pools.pool_ratio.reset();
  const int peak = replay(inference_of(trace), policy, own_pools, observers).peak_gpus;
  if (peak > gpus) return {peak};

  const double end_s = trace.end_s();
  if (policy == Policy::kSeparate) return {peak, (gpus - peak) * end_s / kHour};
  fillers.resize(std::min<size_t>(fillers.size(), gpus));
  double done_s = (gpus - fillers.size()) * when_free.speed * end_s;
  for (Filler& filler : fillers) {
    filler.change(end_s, {}, 0);
    done_s += filler.done_s;
  }
  return {peak, done_s / kHour};
}

}  // namespace cotenant::fleet
