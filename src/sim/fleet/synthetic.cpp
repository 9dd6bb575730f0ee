#include "sim/fleet/synthetic.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "util/error.h"

namespace cotenant::fleet {
namespace {

constexpr double kJobsPerGpuDay = 7e6 / (57 * 6500);
constexpr uint64_t kMostJobs = 100'000'000;
constexpr double kDailySwing = 0.35;
constexpr double kTrainingFraction = 0.25;
constexpr double kGangFraction = 0.1;  // Of training jobs. They take 2, 4 or 8 GPUs.
constexpr double kDurationSigma = 1.3;

// Arrivals follow 1 + swing * sin(2 pi t / day). This is that rate's integral.
double arrivals_until(double time) {
  constexpr double kTurn = 2 * std::numbers::pi / kDay;
  return time + kDailySwing * (1 - std::cos(kTurn * time)) / kTurn;
}

double time_of_arrival(double arrivals, double guess) {
  for (int i = 0; i < 100; ++i) {
    const double error = arrivals_until(guess) - arrivals;
    if (std::abs(error) < 1e-3) break;
    guess -= error;
  }
  return guess;
}

}  // namespace

Trace synthetic_trace(const SyntheticShape& shape, double gpu_memory_gib) {
  const double span = shape.days * kDay;
  const auto count =
      static_cast<uint64_t>(std::ceil(kJobsPerGpuDay * shape.days * shape.gpus - kRounding));
  if (count > kMostJobs) {
    throw InputError("a synthetic trace of that size has {} jobs; the limit is {}", count,
                     kMostJobs);
  }
  const double mean_width = 1 + kTrainingFraction * kGangFraction * ((2 + 4 + 8) / 3.0 - 1);
  const double mean_duration = shape.gpus / (1 + kDailySwing) * span / count / mean_width;

  std::mt19937_64 random(shape.seed);
  std::uniform_real_distribution<double> uniform;
  std::normal_distribution<double> normal;
  const auto log_normal = [&](double median, double sigma, double least, double most) {
    return std::clamp(median * std::exp(sigma * normal(random)), least, most);
  };

  Trace trace;
  trace.gpu_memory_gib = gpu_memory_gib;
  trace.jobs.reserve(count);
  const double total = arrivals_until(span);
  const double median_duration = mean_duration / std::exp(kDurationSigma * kDurationSigma / 2);
  double time = 0;
  for (uint64_t i = 0; i < count; ++i) {
    time = time_of_arrival((i + uniform(random)) / count * total, time);
    Job job{time, log_normal(median_duration, kDurationSigma, 1, std::max(1.0, span - time))};
    if (uniform(random) < kTrainingFraction) {
      job.kind = Kind::kTraining;
      job.util = 0.4 + 0.6 * uniform(random);
      job.memory_gib = log_normal(10, 0.5, 1, 30);
      if (uniform(random) < kGangFraction) job.gpus = 2 << (random() % 3);
    } else {
      job.util = log_normal(0.12, 0.8, 0.01, 0.9);
      job.memory_gib = log_normal(3, 0.7, 0.5, 24);
    }
    trace.jobs.push_back(job);
  }
  trace.normalise();
  trace.synthetic = true;
  trace.sources = {fmt::format("a synthetic trace, seed {}", shape.seed)};
  trace.assumptions = {"The trace is synthetic. Its savings say nothing about any real fleet."};
  return trace;
}

}  // namespace cotenant::fleet
