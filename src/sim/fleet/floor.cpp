#include "sim/fleet/floor.h"

#include <algorithm>
#include <cmath>
#include <queue>

#include "sim/fleet/replay.h"

namespace cotenant::fleet {
namespace {

// The moment at which a job enters its step number `step`, or ends if that is past its last.
struct Change {
  double time = 0;
  const Job* job = nullptr;
  uint32_t step = 0;

  bool operator>(const Change& other) const { return time > other.time; }
};

}  // namespace

int whole_gpus(double level) { return static_cast<int>(std::ceil(level - 1e-6)); }

Floors floors_of(const Trace& trace) {
  Floors floors{meter_for(trace), meter_for(trace)};
  std::priority_queue<Change, std::vector<Change>, std::greater<>> changes;
  double util = 0;
  double memory = 0;
  const auto apply = [&](const Change& change) {
    floors.util.record(change.time, std::max(util, 0.0));
    floors.memory.record(change.time, std::max(memory, 0.0));
    const Job& job = *change.job;
    const auto steps = trace.steps_of(job);
    const auto util_in = [&](uint32_t step) {
      return job.gpus * (steps.empty() ? job.util : steps[step].load.now);
    };
    const double held = job.gpus * job.memory_gib / trace.gpu_memory_gib;
    if (change.step == 0) {
      memory += held;
    } else {
      util -= util_in(change.step - 1);
    }
    if (change.step == std::max(job.step_count, 1U)) {
      memory -= held;
      return;
    }
    util += util_in(change.step);
    const uint32_t next = change.step + 1;
    changes.push(
        {next < steps.size() ? job.start_s + steps[next].offset_s : job.end_s(), &job, next});
  };
  const auto apply_until = [&](double time) {
    while (!changes.empty() && changes.top().time <= time) {
      const Change change = changes.top();
      changes.pop();
      apply(change);
    }
  };
  for (const Job& job : trace.jobs) {
    apply_until(job.start_s);
    apply({job.start_s, &job, 0});
  }
  apply_until(INFINITY);
  return floors;
}

}  // namespace cotenant::fleet
