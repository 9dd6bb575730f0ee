#include "sim/fleet/trace.h"

#include <algorithm>

namespace cotenant::fleet {

void Trace::add(Job job, std::span<const Step> over_time) {
  job.first_step = steps.size();
  job.step_count = 0;
  if (!over_time.empty()) {
    double work = 0;
    for (size_t i = 0; i < over_time.size(); ++i) {
      const double until = i + 1 < over_time.size() ? over_time[i + 1].offset_s : job.duration_s;
      work += over_time[i].load.now * (until - over_time[i].offset_s);
    }
    job.util = work / job.duration_s;
  }
  if (over_time.size() > 1 && job.kind == Kind::kInference) {
    job.step_count = over_time.size();
    steps.insert(steps.end(), over_time.begin(), over_time.end());
  }
  jobs.push_back(job);
}

void Trace::append(Trace other) {
  for (Job& job : other.jobs) {
    job.first_step += steps.size();
    if (!other.pools.empty()) job.pool += pools.size();
  }
  const auto take = [](auto& to, auto& from) {
    if (to.empty()) {
      to = std::move(from);
    } else {
      to.insert(to.end(), from.begin(), from.end());
    }
  };
  take(jobs, other.jobs);
  take(steps, other.steps);
  take(pools, other.pools);
  take(sources, other.sources);
  take(assumptions, other.assumptions);
  for (const auto& [reason, rows] : other.skipped) skipped[reason] += rows;
}

void Trace::normalise() {
  // Jobs that start together are placed in the order of the file.
  if (!std::ranges::is_sorted(jobs, {}, &Job::start_s)) {
    std::ranges::stable_sort(jobs, {}, &Job::start_s);
  }
  const double origin = jobs.empty() ? 0 : jobs.front().start_s;
  for (Job& job : jobs) job.start_s -= origin;
}

double Trace::end_s() const {
  double end = least_end_s;
  for (const Job& job : jobs) end = std::max(end, job.end_s());
  return end;
}

}  // namespace cotenant::fleet
