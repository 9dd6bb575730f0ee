#include "policy/planner/waiting.h"

#include <array>
#include <cmath>
#include <numbers>

namespace cotenant::planner {
namespace {

constexpr int kGridPoints = 24;
constexpr int64_t kWorkOfAGrid = 12;

// SLOs within this ratio are checked together, as the shortest of them.
constexpr double kLikeSlos = 1.05;

// Work that overtakes a request is allowed for up to this many standard deviations over its mean.
constexpr double kOvertakingDeviations = 2.5;

// Element n is the chance that a time exceeds n + 1/2 steps.
using GridTail = std::array<double, kGridPoints>;

// Jobs of several lengths, and what is left of the one that runs at a random moment.
class Residual {
 public:
  explicit Residual(double step_ms) : step_ms_(step_ms) {}

  void add(double utilisation, double length_ms) {
    if (utilisation <= 0 || length_ms <= 0) return;
    const double steps = length_ms / step_ms_;
    Cell& cell = cells_[static_cast<size_t>(std::min<double>(steps, kGridPoints))];
    const double part = steps - std::floor(steps);
    cell.rate += utilisation / steps;
    cell.partial += utilisation / steps * part * part / 2;
    cell.excess += utilisation / steps * part;
    utilisation_ += utilisation;
  }

  double utilisation() const { return utilisation_; }

  // The chance that a job runs and has more than each time left. Rounding to the grid keeps the
  // mean, so jobs may be far shorter than a step.
  GridTail tail() const {
    GridTail tail{};
    double longer = cells_.back().rate;  // The rate of jobs that end past this cell.
    double outlasting = utilisation_;    // The chance that a job outlasts the start of this cell.
    std::array<double, kGridPoints> rate_past{};
    for (int n = kGridPoints - 1; n >= 0; --n) rate_past[n] = longer, longer += cells_[n].rate;
    for (int n = 0; n < kGridPoints; ++n) {
      outlasting -= rate_past[n] + cells_[n].excess;
      tail[n] = std::max(0.0, outlasting + rate_past[n] / 2 + cells_[n].partial);
    }
    return tail;
  }

 private:
  // The jobs whose length ends within one step, in jobs a step.
  struct Cell {
    double rate = 0;
    double excess = 0;   // Weighted by how far into the cell they reach.
    double partial = 0;  // Weighted by half the square of that.
  };

  double step_ms_;
  double utilisation_ = 0;
  std::array<Cell, kGridPoints + 1> cells_{};
};

// The backlog is a geometric number of residuals.
GridTail backlog_tail(const Residual& jobs) {
  const GridTail first = jobs.tail();
  const double within_a_step = jobs.utilisation() - first[0];
  GridTail backlog{};
  for (int n = 0; n < kGridPoints; ++n) {
    double chance = first[n];
    for (int k = 1; k <= n; ++k) chance += (first[k - 1] - first[k]) * backlog[n - k];
    backlog[n] = chance / (1 - within_a_step);
  }
  return backlog;
}

GridTail tail_of_sum(const GridTail& a, const GridTail& b) {
  GridTail sum{};
  for (int n = 0; n < kGridPoints; ++n) {
    sum[n] = a[n] + (1 - a[0]) * b[n];
    for (int k = 1; k <= n; ++k) sum[n] += (a[k - 1] - a[k]) * b[n - k];
  }
  return sum;
}

double tail_at(const GridTail& tail, double steps) {
  if (steps < 0) return 1;
  if (steps < 0.5) return std::lerp(1.0, tail[0], 2 * steps);
  const int n = std::min(static_cast<int>(steps - 0.5), kGridPoints - 2);
  return tail[n] + (tail[n + 1] - tail[n]) * (steps - 0.5 - n);
}

double utilisation_of(const LevelLoad& load, const Batching& batching, int streams) {
  return load.rate * batching.work_ms / streams;
}

// Of the work that arrives in a millisecond.
double variance_of(const LevelLoad& load, const Batching& batching, int streams) {
  const double mean_square = batching.work_ms * batching.work_ms;
  return load.rate * (batching.work_variance + load.arrival_variance * mean_square) /
         (streams * streams);
}

class LevelEstimate {
 public:
  LevelEstimate(std::span<const LevelLoad> loads, const HigherLevels& higher, int streams,
                double servers)
      : loads_(loads), higher_(higher), streams_(streams) {
    double unbatched = higher.utilisation;
    bool bursts = false;
    for (const LevelLoad& load : loads) {
      unbatched += load.rate * load.lone_work_ms / streams;
      flood_ms_ = std::max(flood_ms_, load.flood_ms);
      bursts = bursts || load.burst > 1;
    }
    busy_ = bursts || flood_ms_ > 0 ? 1 : busy_chance(unbatched, servers);
    // A running batch is pre-empted only while the other streams are busy too.
    preempted_ =
        higher.utilisation * std::pow(std::min(1.0, unbatched - higher.utilisation), streams - 1);
  }

  // Whether the first `count` loads are on time when requests with this SLO queue with them.
  bool holds(size_t count, double slo_ms) const {
    const std::span<const LevelLoad> queued = loads_.first(count);
    const double available_ms = time_to_wait_and_run(queued, slo_ms);
    if (available_ms <= 0) return false;
    const double step_ms = available_ms / (kGridPoints - 1);
    const GridTail wait = tail_of_sum(blocking(step_ms), backlog(queued, step_ms));
    double turns_ms = 0;
    for (const LevelLoad& load : queued) turns_ms += turn_ms(load);
    for (const LevelLoad& load : queued) {
      const double rounds = std::ceil(load.burst / (load.batching->depth * streams_));
      const double own_ms = available_ms - (turns_ms - turn_ms(load));
      double late = 0;
      for (const CostClass& cost : load.batching->classes) {
        const double run_ms = cost.run_ms * rounds;
        const bool hopeless = cost.goes_last || run_ms > slo_ms * (1 - preempted_) * (1 + 1e-9);
        late += cost.share * (hopeless ? 1 : busy_ * tail_at(wait, (own_ms - run_ms) / step_ms));
      }
      if (late > load.demand->miss) return false;
    }
    return true;
  }

 private:
  double turn_ms(const LevelLoad& load) const {
    const Batching& batching = *load.batching;
    if (batching.depth == 1) return 0;
    return kTurnFraction * std::max(0.0, batching.batch_ms - batching.work_ms) / streams_;
  }

  // The SLO, less the work that arrives later and goes first, and less the time that batches need
  // to gather before they are as efficient as is assumed.
  double time_to_wait_and_run(std::span<const LevelLoad> queued, double slo_ms) const {
    double utilisation = higher_.utilisation;
    double variance = higher_.variance;
    double overtaking_ms = higher_.utilisation * slo_ms;
    double overtaking_variance = higher_.variance * slo_ms;
    double longest_ms = 0;
    double gathered_by_ms = slo_ms;
    for (const LevelLoad& load : queued) {
      const Batching& batching = *load.batching;
      const double window_ms = std::max(0.0, slo_ms - load.demand->slo_ms);
      utilisation += utilisation_of(load, batching, streams_);
      variance += variance_of(load, batching, streams_);
      overtaking_ms += utilisation_of(load, batching, streams_) * window_ms;
      overtaking_variance += variance_of(load, batching, streams_) * window_ms;
      longest_ms = std::max(longest_ms, batching.batch_ms);
      if (batching.depth <= load.burst) continue;
      const double gathering_ms = (batching.depth - load.burst) / load.rate;
      gathered_by_ms = std::min(gathered_by_ms,
                                load.demand->slo_ms - gathering_ms + batching.batch_ms / streams_);
    }
    // Against a wait whose tail decays over `decay_ms`, a variance v costs as much as v / 2 decay.
    const double decay_ms = variance / (2 * (1 - utilisation)) + longest_ms / (4 * streams_);
    overtaking_ms += std::min(overtaking_variance / (2 * decay_ms + 1e-12),
                              kOvertakingDeviations * std::sqrt(overtaking_variance));
    return std::min(slo_ms - overtaking_ms, gathered_by_ms * (1 - higher_.utilisation));
  }

  // Until a stream comes free. Any model of the level may have it, whatever its SLO.
  GridTail blocking(double step_ms) const {
    Residual batches(step_ms);
    batches.add(higher_.utilisation, higher_.batch_ms);
    for (const LevelLoad& load : loads_) {
      if (load.flood_ms > 0) continue;
      for (const CostClass& cost : load.batching->classes) {
        batches.add(load.rate * cost.share * cost.work_ms / streams_, cost.batch_ms);
      }
    }
    batches.add(1 - batches.utilisation(), flood_ms_);
    GridTail tail = batches.tail();
    // Streams that a flood keeps busy with equal batches stay in step.
    const int independent = flood_ms_ > 0 ? 1 : streams_;
    for (double& chance : tail) {
      chance /= batches.utilisation() + 1e-300;
      if (independent > 1) chance = std::pow(chance, independent);
    }
    return tail;
  }

  // Each load stands as Poisson arrivals of jobs that are scaled to give its mean and variance.
  GridTail backlog(std::span<const LevelLoad> queued, double step_ms) const {
    Residual jobs(step_ms);
    if (higher_.utilisation > 0)
      jobs.add(higher_.utilisation, higher_.variance / higher_.utilisation);
    for (const LevelLoad& load : queued) {
      const Batching& batching = *load.batching;
      if (batching.work_square <= 0) continue;
      const double scale =
          variance_of(load, batching, 1) / (load.rate * batching.work_square * streams_);
      for (const CostClass& cost : batching.classes) {
        if (cost.goes_last) continue;
        jobs.add(load.rate * cost.share * cost.work_ms / streams_, cost.work_ms * scale);
      }
    }
    return backlog_tail(jobs);
  }

  std::span<const LevelLoad> loads_;
  const HigherLevels& higher_;
  int streams_;
  double flood_ms_ = 0;
  double busy_ = 1;
  double preempted_ = 0;  // The part of its time that a batch loses once it has started.
};

}  // namespace

void HigherLevels::add(const LevelLoad& load, const Batching& batching, int streams) {
  const double own = utilisation_of(load, batching, streams);
  if (own <= 0) return;
  batch_ms = (batch_ms * utilisation + batching.batch_ms * own) / (utilisation + own);
  utilisation += own;
  variance += variance_of(load, batching, streams);
}

// Erlang's delay formula, with Stirling's factorial.
double busy_chance(double utilisation, double servers) {
  if (utilisation >= 1) return 1;
  const double chance = std::exp(servers * (std::log(utilisation) + 1 - utilisation)) /
                        (std::sqrt(2 * std::numbers::pi * servers + 1) * (1 - utilisation));
  return std::min(chance, utilisation);
}

bool level_holds(std::span<const LevelLoad> loads, const HigherLevels& higher, int streams,
                 double servers, int64_t& work) {
  double utilisation = higher.utilisation;
  for (const LevelLoad& load : loads) utilisation += utilisation_of(load, *load.batching, streams);
  if (utilisation > kMostUtilisation) return false;
  const LevelEstimate estimate(loads, higher, streams, servers);
  for (size_t count = 0; count < loads.size() && loads[count].demand->has_slo;) {
    const double slo_ms = loads[count].demand->slo_ms;
    while (count < loads.size() && loads[count].demand->has_slo &&
           loads[count].demand->slo_ms <= kLikeSlos * slo_ms) {
      ++count;
    }
    work += kWorkOfAGrid + 2 * std::ssize(loads);
    if (!estimate.holds(count, slo_ms)) return false;
  }
  return true;
}

}  // namespace cotenant::planner
