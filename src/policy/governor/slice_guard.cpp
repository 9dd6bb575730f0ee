#include "policy/governor/slice_guard.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace cotenant {
namespace {

// Jobs that take no more than this of a batch's speed are harmless.
constexpr double kHarmless = 0.05;
constexpr double kHarmlessWhileMissing = 0.02;
// Any others are taken to do at least this much harm.
constexpr double kLeastHarm = 0.15;
// A budget above the safe one is spent only while this much of the spare time is in hand.
constexpr double kSlackForSurplus = 0.25;

// The least part of the budget that is spent on a stream's own cores.
constexpr double kLeastLocalPart = 0.25;

double stake_of(const DeviceView::Slice& slice, int device_units, const SliceGuard::Jobs& jobs) {
  const int needed = jobs.can_vacate ? std::max(1, slice.units / slice.streams) : slice.units;
  return 1 - 1.0 * needed / device_units;
}

double slowdown_of(double harm) { return 1 / std::max(1 - harm, 0.1); }

}  // namespace

SliceGuard::SliceGuard(const DeviceView& view, int slice, int first_unit, int device_units,
                       const Jobs& jobs, Time now)
    : jobs_(&jobs),
      first_unit_(first_unit),
      units_(view.slices[slice].units),
      streams_(view.slices[slice].streams),
      advanced_to_(now),
      tuner_(view, view.slices[slice], stake_of(view.slices[slice], device_units, jobs), now) {
  ByLevel<bool> has_model{};
  for (const auto& [model, level] : view.slices[slice].levels) {
    const Duration spare = spare_of(view.models.at(model));
    Duration& least = levels_[level].spare;
    least = std::exchange(has_model[level], true) ? std::min(least, spare) : spare;
  }
}

void SliceGuard::restart(Time now) {
  tuner_.restart(now);
  for (Level& level : levels_) level.harm = {};
}

void SliceGuard::advance(Time now) {
  const Time from = std::exchange(advanced_to_, now);
  const Time until = std::min(now, jobs_->awake_until);
  if (until <= from || busy_streams_ == 0) return;
  for (Stream& stream : streams_) {
    if (!stream.period) continue;
    const Duration local = std::clamp(stream.period->vacated_at, from, until) - from;
    const Duration remote = until - from - local;
    Exposure& spent = stream.period->spent[stream.top_level];
    spent = {spent.local + local, spent.remote + remote};
    if (stream.levels == 0 || !is_reached_) continue;
    Exposure& batch = stream.of_batch[stream.top_level];
    batch = {batch.local + local, batch.remote + remote};
  }
}

// A stream is busy from when a request waits for it. One that has just ended a batch is the first
// to take a request, and otherwise the first idle one is called.
void SliceGuard::on_load(const SliceLoad& load, Time now) {
  advance(now);
  safe_until_ = load.safe_until;
  int unclaimed = load.ready;
  bool is_claimed = false;
  busy_streams_ = 0;
  for (size_t i = 0; i < streams_.size(); ++i) {
    Stream& stream = streams_[i];
    const uint8_t levels = load.levels[i];
    const uint8_t started = levels & ~std::exchange(stream.levels, levels);
    if (started != 0) stream.of_batch[std::countr_zero(started)] = {};
    if (levels != 0) {
      stream.top_level = std::countr_zero(levels);
      if (!stream.period) stream.period.emplace();
    } else if (stream.period && unclaimed-- > 0) {
      is_claimed = true;
    } else {
      stream.period.reset();
    }
    if (stream.period) ++busy_streams_;
  }
  if (load.ready == 0 || is_claimed || busy_streams_ == std::ssize(streams_)) return;
  Stream& called = *std::ranges::find_if(streams_, [](const Stream& each) { return !each.period; });
  called.top_level = 0;
  called.period.emplace();
  ++busy_streams_;
}

void SliceGuard::on_caught_up(int stream, Time now) {
  advance(now);
  if (streams_[stream].period) streams_[stream].period.emplace();
}

void SliceGuard::on_batch(const BatchReport& batch, Time now) {
  advance(now);
  levels_[batch.level].harm.learn(batch.took, batch.expected,
                                  streams_[batch.stream].of_batch[batch.level]);
}

bool SliceGuard::is_harmless(double harm) const {
  return harm <= (tuner_.is_missing() ? kHarmlessWhileMissing : kHarmless);
}

bool SliceGuard::is_remote_harmless(int level) const {
  return is_harmless(levels_[level].harm.remote());
}

// What a harmful job gains on a stream's own cores it loses later, while the stream catches up. So
// it stays there only long enough to sit out short batches, and for its harm to be measured.
Duration SliceGuard::local_allowance(int level, double budget) const {
  const auto& [spare, harm] = levels_[level];
  if (is_harmless(harm.local())) return spare;
  if (jobs_->can_vacate) {
    budget = std::min(budget, BudgetTuner::kSafeBudget) *
             std::max(kLeastLocalPart, 1 - 2 * harm.local());
  }
  return scaled(spare, budget / std::max(harm.local(), kLeastHarm));
}

Duration SliceGuard::remote_allowance(int level, double budget) const {
  if (is_remote_harmless(level)) return kNever;
  const auto& [spare, harm] = levels_[level];
  return scaled(spare, budget / harm.remote());
}

// When the allowance of this kind will be spent, if jobs run on. Time beside each level counts as a
// fraction of that level's allowance.
Time SliceGuard::spent_at(const Stream& stream, Duration Exposure::* kind, double budget,
                          Time now) const {
  const auto allowance = [&](int level) {
    return kind == &Exposure::local ? local_allowance(level, budget)
                                    : remote_allowance(level, budget);
  };
  const Duration own = allowance(stream.top_level);
  if (own == kNever) return kNever;
  Duration left = own - stream.period->spent[stream.top_level].*kind;
  // What a lower level lost does not delay a higher one, which pre-empts it.
  for (int level = 0; level < stream.top_level; ++level) {
    const Duration spent = stream.period->spent[level].*kind;
    if (spent == Duration::zero()) continue;
    left -= scaled(own, to_ms(spent) / to_ms(std::max(allowance(level), spent)));
  }
  return now + left;
}

// Returns why the allowance of this kind is over, or else brings `wake` forward to when it will be.
std::optional<Reason> SliceGuard::check(const Stream& stream, Duration Exposure::* kind,
                                        bool pauses, Time now, Time& wake) {
  const double budget = tuner_.budget();
  const Time at_risk = safe_until_ - jobs_->pause_delay;
  const Time spent = spent_at(stream, kind, budget, now);
  Time end = std::min(spent, at_risk);
  if (budget > BudgetTuner::kSafeBudget && safe_until_ != kNever) {
    const Time short_of_slack = at_risk - scaled(levels_[stream.top_level].spare, kSlackForSurplus);
    end = std::min(end,
                   std::max(short_of_slack, spent_at(stream, kind, BudgetTuner::kSafeBudget, now)));
  }
  if (now < end) {
    wake = std::min(wake, end);
    return std::nullopt;
  }
  // A budget that nothing has put to the test must not grow.
  if (now >= spent && is_reached_ && (pauses || budget < BudgetTuner::kSafeBudget)) {
    tuner_.note_spent();
  }
  return now >= spent ? Reason::kAllowanceSpent : Reason::kDeadlineAtRisk;
}

void SliceGuard::review(Stream& stream, Time now, Time& wake) {
  BusyPeriod& period = *stream.period;
  if (period.pause) {
    if (period.pause == Reason::kAllowanceSpent && is_reached_) tuner_.note_spent();
    return;
  }
  if (!jobs_->can_vacate) {
    period.pause = check(stream, &Exposure::local, true, now, wake);
    return;
  }
  if (!period.vacate) {
    period.vacate = check(stream, &Exposure::local, false, now, wake);
    if (!period.vacate) return;
    period.vacated_at = now + jobs_->pause_delay;
  }
  if (!is_remote_harmless(stream.top_level)) {
    period.pause = check(stream, &Exposure::remote, true, now, wake);
  }
}

SliceGuard::Demand SliceGuard::demand(Time now, UnitSet& vacated) {
  advance(now);
  Demand demand{.is_busy = busy_streams_ > 0};
  const int count = static_cast<int>(streams_.size());
  for (int i = 0; demand.is_busy && i < count; ++i) {
    Stream& stream = streams_[i];
    if (!stream.period) continue;
    review(stream, now, demand.wake);
    if (stream.period->pause) demand.pause = stream.period->pause;
    if (!stream.period->vacate) continue;
    demand.vacate = stream.period->vacate;
    // As slots_of() deals out a slice's cores.
    const int first = i * units_ / count;
    for (int unit = first; unit < std::max(first + 1, (i + 1) * units_ / count); ++unit) {
      vacated.set(first_unit_ + unit);
    }
  }
  return demand;
}

void SliceGuard::add_to(ControlState& state, Time now) const {
  state.overloaded |= tuner_.overloaded(now);
  for (int level = 0; level < kPriorityLevels; ++level) {
    const HarmEstimator& harm = levels_[level].harm;
    state.allowance = std::max(state.allowance, local_allowance(level, tuner_.budget()));
    if (harm.has_seen_local()) state.slowdown = std::max(state.slowdown, slowdown_of(harm.local()));
    state.remote_slowdown = std::max(state.remote_slowdown, slowdown_of(harm.remote()));
  }
}

}  // namespace cotenant
