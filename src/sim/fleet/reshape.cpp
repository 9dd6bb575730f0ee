#include "sim/fleet/reshape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "util/error.h"

namespace cotenant::fleet {
namespace {

constexpr double kMostGpusOfAJob = 1e6;

Load scaled(const Load& load, double factor) {
  return {load.now * factor, load.mean * factor, load.recent * factor, load.deviation * factor};
}

// Appends the part of `steps` between two offsets, scaled, with its offsets counted from `origin`.
void append_part(std::vector<Step>& part, std::span<const Step> steps, double from, double to,
                 double factor, double origin) {
  if (to - from < kInstant) return;
  for (size_t i = 0; i < steps.size() && steps[i].offset_s < to; ++i) {
    if (i + 1 < steps.size() && steps[i + 1].offset_s <= from) continue;
    const double offset = part.empty() ? 0 : std::max(steps[i].offset_s, from) - origin;
    part.push_back({offset, scaled(steps[i].load, factor)});
  }
}

void add_with_burst(Trace& trace, const Job& job, std::span<const Step> steps, const Burst& burst) {
  const double from = std::max(0.0, burst.from_s - job.start_s);
  const double to = std::min(job.duration_s, burst.to_s - job.start_s);
  if (job.kind != Kind::kInference || to - from < kInstant) return trace.add(job, steps);

  const Step steady{0, Load::steady(job.util)};
  if (steps.empty()) steps = std::span(&steady, 1);
  std::vector<Step> part;
  append_part(part, steps, from, to, burst.factor, from);
  double peak = 0;
  for (const Step& step : part) peak = std::max(peak, step.load.now);
  const int copies = std::max(1, static_cast<int>(std::ceil(peak - kRounding)));

  std::vector<Step> whole;
  append_part(whole, steps, 0, from, 1, 0);
  append_part(whole, steps, from, to, burst.factor / copies, 0);
  append_part(whole, steps, to, job.duration_s, 1, 0);
  trace.add(job, whole);

  Job replica = job;
  replica.start_s += from;
  replica.duration_s = to - from;
  for (Step& step : part) step.load = scaled(step.load, 1.0 / copies);
  for (int copy = 1; copy < copies; ++copy) trace.add(replica, part);
}

double overlap_s(const Job& job, double from, double to) {
  return std::min(job.end_s(), to) - std::max(job.start_s, from);
}

// When the stretch with the most work begins, of some evenly spaced ones.
double busiest_start(const Trace& trace, double length) {
  constexpr int kTries = 256;
  const double latest = std::max(0.0, trace.end_s() - length);
  double best_start = 0;
  double most_work = 0;
  for (int i = 0; i <= kTries; ++i) {
    const double start = latest * i / kTries;
    double work = 0;
    for (const Job& job : trace.jobs) {
      work += std::max(0.0, overlap_s(job, start, start + length)) * job.util * job.gpus;
    }
    if (work > most_work) {
      most_work = work;
      best_start = start;
    }
  }
  return best_start;
}

}  // namespace

void split_oversized(Trace& trace) {
  int64_t count = 0;
  int64_t filling = 0;
  for (Job& job : trace.jobs) {
    const double usable_gib = trace.usable_gib(job.pool);
    if (job.memory_gib <= usable_gib + kRounding) continue;
    if (!trace.pools.empty() && trace.pools[job.pool].may_be_larger) {
      job.memory_gib = usable_gib;
      ++filling;
      continue;
    }
    const double gpus = std::ceil(job.gpus * job.memory_gib / usable_gib);
    if (gpus > kMostGpusOfAJob) {
      throw InputError("a job of {} GiB would need {} GPUs of {} GiB; is its memory in GiB?",
                       job.gpus * job.memory_gib, gpus, usable_gib);
    }
    const double part = job.gpus / gpus;
    job.gpus = static_cast<int>(gpus);
    job.memory_gib *= part;
    job.util *= part;
    for (Step& step : std::span(trace.steps).subspan(job.first_step, job.step_count)) {
      step.load = scaled(step.load, part);
    }
    ++count;
  }
  if (filling > 0) {
    trace.assumptions.push_back(
        fmt::format("Jobs that need more memory than the GPUs are known to have are taken to fill "
                    "theirs: {} of them. --gpu-memory-gib sets the size.",
                    filling));
  }
  if (count == 0) return;
  trace.assumptions.push_back(
      fmt::format("Jobs that need more than a GPU's {:.4g} GiB are split evenly over more GPUs: {} "
                  "of them. --gpu-memory-gib sets the size.",
                  trace.usable_gib(0), count));
}

void add_burst(Trace& trace, const Burst& burst) {
  if (burst.from_s >= trace.end_s()) {
    throw InputError("the burst starts on day {:g}, but the trace is only {:.3g} days long",
                     burst.from_s / kDay, trace.end_s() / kDay);
  }
  Trace before;
  before.jobs.swap(trace.jobs);
  before.steps.swap(trace.steps);
  trace.jobs.reserve(before.jobs.size() + before.jobs.size() / 8);
  for (const Job& job : before.jobs) add_with_burst(trace, job, before.steps_of(job), burst);
  before = {};
  trace.normalise();
  trace.assumptions.push_back(
      fmt::format("Inference's load is {:g} times the trace's from day {:g} to day {:g}. A job "
                  "that would pass a whole GPU gets replicas for that time.",
                  burst.factor, burst.from_s / kDay, burst.to_s / kDay));
}

void borrow_training(Trace& trace, Trace other) {
  std::erase_if(other.jobs, [](const Job& job) { return job.kind != Kind::kTraining; });
  if (other.jobs.empty()) {
    throw InputError("{}: there is no training job to borrow", fmt::join(other.sources, ", "));
  }
  other.steps.clear();
  other.normalise();
  const double length = trace.end_s();
  const double from = busiest_start(other, length);
  for (Job& job : other.jobs) {
    job.duration_s = overlap_s(job, from, from + length);
    job.start_s = std::max(0.0, job.start_s - from);
    job.first_step = 0;
  }
  std::erase_if(other.jobs, [](const Job& job) { return job.duration_s < kInstant; });
  other.assumptions.push_back(
      fmt::format("Training is borrowed from another trace, {}: {} jobs, cut to its busiest {:.1f} "
                  "hours. They never ran beside this inference.",
                  fmt::join(other.sources, ", "), other.jobs.size(), length / kHour));
  trace.append(std::move(other));
  trace.normalise();
}

}  // namespace cotenant::fleet
