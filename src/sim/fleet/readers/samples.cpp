#include "sim/fleet/readers/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace cotenant::fleet {
namespace {

// Scrapes get lost. A job ends only after this many periods without a sample.
constexpr double kLongestGap = 5;

// The driver holds a little memory on a GPU that runs nothing.
constexpr double kEmptyGib = 0.25;

// How far back the moving average of a job's load looks: this long, and at least this many samples.
constexpr double kMemorySpan = kHour;
constexpr double kFewestRemembered = 8;

// A workload's mean utilisation over its GPUs at one moment.
struct Moment {
  double time_s = 0;
  double util = 0;
  int gpus = 0;
};

void sort_by_time(std::vector<Sample>& samples, Trace& trace) {
  const auto key = [](const Sample& sample) { return std::pair(sample.time_s, sample.gpu); };
  std::ranges::stable_sort(samples, {}, key);
  const auto repeats = std::ranges::unique(samples, {}, key);
  if (!repeats.empty()) trace.skipped["repeats an earlier sample"] += repeats.size();
  samples.erase(repeats.begin(), repeats.end());
}

// The median time between two samples of a workload.
std::optional<double> sampling_period(const Samples& samples) {
  std::vector<double> gaps;
  for (const auto& [name, workload] : samples.workloads) {
    for (size_t i = 1; i < workload.util.size(); ++i) {
      const double gap = workload.util[i].time_s - workload.util[i - 1].time_s;
      if (gap > kInstant) gaps.push_back(gap);
    }
  }
  if (gaps.empty()) return std::nullopt;
  const auto middle = gaps.begin() + (gaps.size() - 1) / 2;
  std::ranges::nth_element(gaps, middle);
  return *middle;
}

std::optional<double> peak_memory(const Workload& workload, double from, double to) {
  std::optional<double> peak;
  auto sample = std::ranges::lower_bound(workload.memory_gib, from, {}, &Sample::time_s);
  for (; sample != workload.memory_gib.end() && sample->time_s < to; ++sample) {
    peak = std::max(peak.value_or(0), sample->value);
  }
  return peak;
}

std::vector<Moment> moments_of(const Workload& workload) {
  std::vector<Moment> moments;
  for (const Sample& sample : workload.util) {
    if (moments.empty() || sample.time_s > moments.back().time_s) {
      moments.push_back({sample.time_s});
    }
    Moment& moment = moments.back();
    moment.util += (sample.value - moment.util) / ++moment.gpus;
  }
  return moments;
}

// The moving average starts from the run's own mean and variance, as if the job had run before.
// The deviation never forgets that variance, since a quiet hour does not make a bursty job calm.
std::vector<Step> steps_of(std::span<const Moment> run, double period) {
  double mean = 0;
  for (const Moment& moment : run) mean += moment.util / run.size();
  double variance = 0;
  for (const Moment& moment : run) variance += std::pow(moment.util - mean, 2) / run.size();

  const double weight = std::min(period / kMemorySpan, 1 / kFewestRemembered);
  const double usual_variance = variance;
  double recent = mean;
  std::vector<Step> steps;
  for (const Moment& moment : run) {
    steps.push_back({moment.time_s - run[0].time_s,
                     {moment.util, mean, recent, std::sqrt((variance + usual_variance) / 2)}});
    const double surprise = moment.util - recent;
    recent += weight * surprise;
    variance = (1 - weight) * (variance + weight * surprise * surprise);
  }
  return steps;
}

// Returns the count of jobs whose memory had to be assumed.
int add_jobs(Trace& trace, const Workload& workload, double period, double assumed_gib) {
  const std::vector<Moment> moments = moments_of(workload);
  const auto memory_during = [&](const Moment& first, const Moment& last) {
    return peak_memory(workload, first.time_s - period / 2, last.time_s + period / 2);
  };
  const auto is_empty = [&](const Moment& moment) {
    return !workload.is_pod && moment.util == 0 &&
           memory_during(moment, moment).value_or(kEmptyGib) < kEmptyGib;
  };
  int assumed = 0;
  for (size_t first = 0, end = 0; first < moments.size(); first = end) {
    end = first + 1;
    if (is_empty(moments[first])) {
      ++trace.skipped["a sample of an idle, empty GPU"];
      continue;
    }
    while (end < moments.size() && moments[end].gpus == moments[first].gpus &&
           moments[end].time_s - moments[end - 1].time_s <= kLongestGap * period &&
           !is_empty(moments[end])) {
      ++end;
    }
    const auto run = std::span(moments).subspan(first, end - first);
    const auto memory = memory_during(run.front(), run.back());
    if (!memory) ++assumed;
    trace.add({.start_s = run.front().time_s,
               .duration_s = run.back().time_s - run.front().time_s + period,
               .memory_gib = memory.value_or(assumed_gib),
               .gpus = run.front().gpus,
               .kind = workload.kind},
              steps_of(run, period));
  }
  return assumed;
}

}  // namespace

void Samples::assume(const std::string& assumption) {
  if (std::ranges::count(notes.assumptions, assumption) == 0) {
    notes.assumptions.push_back(assumption);
  }
}

double largest_memory_gib(const Samples& samples) {
  double largest = 0;
  for (const auto& [name, workload] : samples.workloads) {
    for (const Sample& sample : workload.memory_gib) largest = std::max(largest, sample.value);
  }
  return largest;
}

Trace jobs_of(Samples samples, const ReadOptions& options) {
  Trace trace = std::move(samples.notes);
  for (auto& [name, workload] : samples.workloads) {
    sort_by_time(workload.util, trace);
    sort_by_time(workload.memory_gib, trace);
  }
  const std::optional<double> period = sampling_period(samples);
  int assumed = 0;
  for (auto& [name, workload] : samples.workloads) {
    if (workload.util.empty() && !workload.memory_gib.empty()) {
      trace.skipped["memory of a pod or GPU that has no utilisation"] += workload.memory_gib.size();
    }
    if (!period && !workload.util.empty()) {
      trace.skipped["a lone sample of utilisation"] += workload.util.size();
    }
    if (period)
      assumed +=
          add_jobs(trace, workload, *period, options.assumed_memory * *options.gpu_memory_gib);
    workload = {};
  }
  if (!period) return trace;
  trace.assumptions.push_back(fmt::format(
      "Each sample holds for the {:g} s until the next, so shorter bursts are not seen. A job "
      "holds its peak memory for all its life.",
      *period));
  if (assumed > 0) {
    trace.assumptions.push_back(fmt::format(
        "Jobs with no memory samples, {} of {}, are taken to use {:g}% of a GPU's memory "
        "(--assume-memory).",
        assumed, trace.jobs.size(), 100 * options.assumed_memory));
  }
  return trace;
}

}  // namespace cotenant::fleet
