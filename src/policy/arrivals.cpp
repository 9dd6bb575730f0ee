#include "policy/arrivals.h"

#include <cmath>

#include "util/error.h"
#include "util/text.h"

namespace cotenant {

double Random::exponential() { return -std::log(1 - uniform()); }

uint64_t seed_for(uint64_t seed, std::string_view name) {
  for (const char c : name) seed = Random(seed).next() ^ static_cast<unsigned char>(c);
  return seed;
}

std::vector<RateStep> parse_rate_steps(std::string_view text) {
  std::vector<RateStep> steps;
  for (const std::string_view step : split(text, ',')) {
    const auto parts = split(step, ':');
    const auto rate = parse_number(parts.front());
    const auto seconds = parts.size() == 2 ? parse_number(parts.back()) : std::nullopt;
    if (!rate || !seconds || *rate < 0 || *rate > 1e9 || *seconds < 1e-6 || *seconds > 1e8) {
      throw InputError("'{}' is not a step: write RATE:SECONDS, as in 30:10,75:5",
                       printable(trim(step)));
    }
    steps.push_back({*rate, from_seconds(*seconds)});
  }
  return steps;
}

Duration total_length(const std::vector<RateStep>& steps) {
  Duration total{0};
  for (const RateStep& step : steps) total = std::min(total + step.length, kNever);
  return total;
}

double mean_rate(const std::vector<RateStep>& steps) {
  double requests = 0;
  for (const RateStep& step : steps) requests += step.rate * to_seconds(step.length);
  return requests > 0 ? requests / to_seconds(total_length(steps)) : 0;
}

Duration trace_length(const std::vector<Time>& trace) {
  if (trace.size() < 2 || trace.back() == Time(0)) return std::chrono::seconds(1);
  return trace.back() + trace.back() / (std::ssize(trace) - 1);
}

double trace_rate(const std::vector<Time>& trace) {
  return static_cast<double>(trace.size()) / to_seconds(trace_length(trace));
}

Arrivals Arrivals::poisson(double rate, uint64_t seed) { return stepped({{rate, kNever}}, seed); }

Arrivals Arrivals::stepped(std::vector<RateStep> steps, uint64_t seed) {
  Arrivals arrivals;
  if (mean_rate(steps) > 0) arrivals.steps_ = std::move(steps);
  arrivals.random_ = Random(seed);
  return arrivals;
}

Arrivals Arrivals::traced(std::vector<Time> trace, double rate) {
  Arrivals arrivals;
  if (trace.empty()) return arrivals;
  if (rate > 0) arrivals.stretch_ = trace_rate(trace) / rate;
  arrivals.trace_ = std::make_shared<const std::vector<Time>>(std::move(trace));
  return arrivals;
}

Time Arrivals::next() { return trace_ ? next_traced() : next_stepped(); }

// The gap is drawn in expected requests and spent across steps, which keeps the process exact at
// their edges.
Time Arrivals::next_stepped() {
  if (steps_.empty()) return kNever;
  double gap = random_.exponential();
  while (step_start_ < kNever) {
    const RateStep& step = steps_[index_];
    const double left = step.rate * (to_seconds(step.length) - seconds_into_step_);
    if (gap < left) {
      seconds_into_step_ += gap / step.rate;
      return std::min(step_start_ + from_seconds(seconds_into_step_), kNever);
    }
    gap -= left;
    step_start_ += step.length;
    seconds_into_step_ = 0;
    index_ = (index_ + 1) % steps_.size();
    if (index_ == 0) {  // Whole rounds without a request are skipped at once.
      const double round_s = to_seconds(total_length(steps_));
      const double rounds = std::floor(gap / (mean_rate(steps_) * round_s));
      gap = std::max(0.0, gap - rounds * mean_rate(steps_) * round_s);
      step_start_ += from_seconds(rounds * round_s);
    }
  }
  return kNever;
}

Time Arrivals::next_traced() {
  if (index_ == trace_->size()) {
    index_ = 0;
    ++laps_;
  }
  const double offset = laps_ * static_cast<double>(trace_length(*trace_).count());
  const double time = (offset + static_cast<double>((*trace_)[index_++].count())) * stretch_;
  return time < static_cast<double>(kNever.count()) ? Time(std::llround(time)) : kNever;
}

std::vector<Time> Arrivals::until(Time end) {
  std::vector<Time> times;
  for (Time time = next(); time < std::min(end, kNever); time = next()) times.push_back(time);
  return times;
}

}  // namespace cotenant
