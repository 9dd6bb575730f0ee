#include "policy/governor/allowance.h"

#include <algorithm>

namespace cotenant {
namespace {

constexpr Duration kPeriod = std::chrono::milliseconds(250);
constexpr double kMargin = 0.25;      // Of a model's spare time.
constexpr double kProbeGain = 0.1;    // Of the tail headroom, for a percentile's worth of requests.
constexpr double kMostDelay = 0.15;   // Of the least spare time.
constexpr double kLeastHarm = 0.15;   // However harmless jobs look.
constexpr double kHarmMemory = 0.98;  // For each batch.
constexpr double kMissMemory = 0.02;  // For each request.
constexpr Duration kNegligible = std::chrono::microseconds(20);
constexpr Duration kOverloadLingers = std::chrono::seconds(2);

}  // namespace

void AllowanceTuner::on_layout(const DeviceView& view, Time now) {
  models_.assign(view.models.empty() ? 0 : view.models.rbegin()->first + 1, {});
  least_spare_ = view.models.empty() ? Duration::zero() : kNever;
  for (const auto& [index, model] : view.models) {
    const Duration spare = std::max(model.slo - model.alone, Duration::zero());
    models_[index].margin = scaled(spare, kMargin);
    models_[index].miss_budget = std::max(model.miss_budget, 1e-6);
    least_spare_ = std::min(least_spare_, spare);
  }
  cut(0, now);
}

void AllowanceTuner::restart(Time now) {
  lost_ms_ = beside_ms_ = 1;
  has_seen_overlap_ = false;
  cut(0, now);
}

void AllowanceTuner::on_batch(const BatchReport& batch) {
  // A sliver of overlap is lost in the batch's own jitter.
  if (batch.beside_jobs * 10 <= batch.took) return;
  has_seen_overlap_ = true;
  const double beside = to_ms(batch.beside_jobs);
  lost_ms_ = lost_ms_ * kHarmMemory + std::clamp(to_ms(batch.took - batch.expected), 0.0, beside);
  beside_ms_ = beside_ms_ * kHarmMemory + beside;
}

// The part of the time beside jobs that inference loses.
double AllowanceTuner::harm() const { return lost_ms_ / beside_ms_; }

double AllowanceTuner::slowdown() const {
  return has_seen_overlap_ ? 1 / std::max(1 - harm(), 0.1) : 1;
}

void AllowanceTuner::on_outcome(const Request& request, Time answered, Time now) {
  if (request.model >= static_cast<int>(models_.size())) return;
  Model& model = models_[request.model];
  if (model.miss_budget == 0) return;
  const bool missed = answered > request.deadline;
  watch_for_overload(model, missed, now);
  if (request.arrived < cut_at_) return;

  const Duration headroom = request.deadline - answered - model.margin;
  model.headrooms.push_back(headroom);
  if (headroom < Duration::zero() &&
      ++model.without_headroom > model.miss_budget * static_cast<double>(model.headrooms.size())) {
    cut(missed ? 0.125 : 0.5, now);
  } else if (now - reviewed_at_ >= kPeriod) {
    probe(now);
  }
}

void AllowanceTuner::watch_for_overload(Model& model, bool missed, Time now) {
  model.miss_rate += kMissMemory * ((missed ? 1 : 0) - model.miss_rate);
  if (missed && allowance_ == Duration::zero() && model.miss_rate > 0.1 + 2 * model.miss_budget) {
    overloaded_until_ = now + kOverloadLingers;
  }
}

void AllowanceTuner::cut(double factor, Time now) {
  allowance_ = scaled(allowance_, factor);
  if (allowance_ < kNegligible) allowance_ = Duration::zero();
  cut_at_ = now;
  drop_samples(now);
}

void AllowanceTuner::probe(Time now) {
  Duration worst = kNever;
  double evidence = 0;
  for (Model& model : models_) {
    if (model.headrooms.empty()) continue;
    const double tail_count = model.miss_budget * static_cast<double>(model.headrooms.size());
    const auto tail = model.headrooms.begin() + static_cast<long>(tail_count);
    std::ranges::nth_element(model.headrooms, tail);
    worst = std::min(worst, *tail);
    evidence += tail_count;
  }
  const double leverage = 1 / std::max(harm(), kLeastHarm);
  if (binding_ && worst > Duration::zero() && !overloaded(now)) {
    allowance_ += scaled(worst, kProbeGain * std::min(evidence, 1.0) * leverage);
  }
  allowance_ = std::min(allowance_, scaled(least_spare_, kMostDelay * leverage));
  drop_samples(now);
}

void AllowanceTuner::drop_samples(Time now) {
  for (Model& model : models_) {
    model.headrooms.clear();
    model.without_headroom = 0;
  }
  binding_ = false;
  reviewed_at_ = now;
}

}  // namespace cotenant
