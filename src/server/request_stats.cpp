#include "server/request_stats.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace cotenant {
namespace {

constexpr Duration kWindow = std::chrono::seconds(5);

}  // namespace

void RequestStats::Window::add(const Window& other) {
  latencies_ms += other.latencies_ms;
  requests += other.requests;
  on_time += other.on_time;
}

void RequestStats::Window::clear() {
  latencies_ms.clear();
  requests = on_time = 0;
}

RequestStats::RequestStats(std::optional<double> slo_ms, double percentile, Time now)
    : slo_ms_(slo_ms), percentile_(percentile), current_start_(now), previous_start_(now) {
  // The same on every replica, so that their histograms add up, and with an edge at the SLO.
  std::set<double> edges = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,    0.1,
                            0.25,   0.5,   1,      2.5,   5,    10,    HUGE_VAL};
  if (slo_ms) edges.insert(*slo_ms / 1000);
  for (const double edge : edges) buckets_.emplace_back(edge, 0);
}

void RequestStats::roll(Time now) {
  if (now - current_start_ < kWindow) return;
  std::swap(current_, previous_);
  current_.clear();
  previous_start_ = current_start_;
  current_start_ += kWindow;
  if (now - current_start_ < kWindow) return;
  previous_.clear();
  previous_start_ = now - kWindow;
  current_start_ = now;
}

void RequestStats::record(const Outcome& outcome, Duration latency, size_t input_elements,
                          Time now) {
  const bool served = outcome.status == RequestStatus::kServed;
  const bool on_time = served && to_ms(latency) <= slo_ms_.value_or(HUGE_VAL);
  const MutexLock lock(mutex_);
  ++by_status_[static_cast<int>(outcome.status)];
  add_to_totals(outcome, latency, now);
  if (outcome.status == RequestStatus::kInvalid) return;
  roll(now);
  for (Window* window : {&total_, &current_}) {
    ++window->requests;
    if (served) window->latencies_ms.add(to_ms(latency));
    if (on_time) ++window->on_time;
  }
  Span& second = history_.at(now - latency);
  if (!served) {
    ++second.refused;
    return;
  }
  served_.add(outcome.timings, latency, input_elements);
  second.served.add(outcome.timings, latency, input_elements);
  if (!on_time) second.late.add(outcome.timings, latency, input_elements);
  second.count_latency(latency);
  const auto holds = [&](const auto& bucket) { return to_seconds(latency) <= bucket.first; };
  ++std::ranges::find_if(buckets_, holds)->second;
}

void RequestStats::record_stage(const Outcome& outcome, Duration latency, Time now) {
  const MutexLock lock(mutex_);
  add_to_totals(outcome, latency, now);
}

void RequestStats::add_to_totals(const Outcome& outcome, Duration latency, Time now) {
  ++totals_.by_status[static_cast<int>(outcome.status)];
  if (outcome.status == RequestStatus::kServed) {
    totals_.served.add(outcome.timings, latency, 0);
    totals_.last_served = now;
  } else {
    ++totals_.failures;
    totals_.failure_time += latency;
  }
}

RequestStats::Totals RequestStats::totals() {
  const MutexLock lock(mutex_);
  return totals_;
}

Timeliness RequestStats::timeliness() {
  using enum RequestStatus;
  const MutexLock lock(mutex_);
  uint64_t ended = 0;
  for (const RequestStatus status : {kServed, kQueueFull, kLate, kExpired}) {
    ended += by_status_[static_cast<int>(status)];
  }
  return {total_.on_time, ended - total_.on_time};
}

History RequestStats::history(Time now) {
  const MutexLock lock(mutex_);
  history_.forget_before(now - History::kLength);
  return history_;
}

RequestStats::Summary RequestStats::summarise(const Window& window) const {
  return {window.requests, window.on_time, window.latencies_ms.mean(),
          window.latencies_ms.quantile(0.99), window.latencies_ms.quantile(percentile_ / 100)};
}

RequestStats::Snapshot RequestStats::snapshot(Time now) {
  Window recent;
  const MutexLock lock(mutex_);
  roll(now);
  recent.add(previous_);
  recent.add(current_);
  const double seconds = std::max(1.0, to_seconds(now - previous_start_));
  return {summarise(total_), summarise(recent), static_cast<double>(recent.requests) / seconds,
          served_,           by_status_,        buckets_};
}

}  // namespace cotenant
