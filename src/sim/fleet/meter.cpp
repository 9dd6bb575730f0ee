#include "sim/fleet/meter.h"

#include <algorithm>
#include <numeric>

#include "sim/fleet/trace.h"

namespace cotenant::fleet {

void Meter::record(double time, double level) {
  if (time <= time_) return;
  if (time - time_ >= kInstant / 2) peak_ = std::max(peak_, level);
  while (time > sums_.size() * bucket_s_ + kInstant) {
    const double bucket_end = sums_.size() * bucket_s_;
    sums_.back() += level * (bucket_end - time_);
    sums_.push_back(0);
    time_ = bucket_end;
  }
  sums_.back() += level * (time - time_);
  time_ = time;
}

void Meter::add(const Meter& other) {
  sums_.resize(std::max(sums_.size(), other.sums_.size()));
  for (size_t i = 0; i < other.sums_.size(); ++i) sums_[i] += other.sums_[i];
  time_ = std::max(time_, other.time_);
  peak_ += other.peak_;
}

double Meter::hours() const { return std::reduce(sums_.begin(), sums_.end()) / kHour; }

std::vector<double> Meter::means() const {
  std::vector<double> means;
  means.reserve(sums_.size());
  for (const double sum : sums_) {
    means.push_back(sum / std::clamp(time_ - means.size() * bucket_s_, kInstant, bucket_s_));
  }
  return means;
}

}  // namespace cotenant::fleet
