#include "verify/tally.h"

#include <algorithm>
#include <cmath>

namespace cotenant::verify {

void Tally::count(size_t block, bool on_time) {
  blocks_.resize(std::max(blocks_.size(), block + 1));
  ++blocks_[block].requests;
  ++requests_;
  if (on_time) return;
  ++blocks_[block].late;
  ++late_;
}

void Tally::add_served(size_t block, double latency_ms, bool on_time) {
  count(block, on_time);
  served_ms_.add(latency_ms);
}

void Tally::add_failed(size_t block) { count(block, false); }

void Tally::append(const Tally& later) {
  blocks_.insert(blocks_.end(), later.blocks_.begin(), later.blocks_.end());
  requests_ += later.requests_;
  late_ += later.late_;
  served_ms_ += later.served_ms_;
}

double Tally::attainment() const {
  return requests_ > 0 ? 1 - static_cast<double>(late_) / static_cast<double>(requests_) : 1;
}

Interval Tally::interval() const {
  if (requests_ == 0) return {};
  const double p = attainment();
  double squares = 0;
  for (const Block& block : blocks_) {
    squares += std::pow(
        static_cast<double>(block.late) - (1 - p) * static_cast<double>(block.requests), 2);
  }
  const double independent = static_cast<double>(requests_) * p * (1 - p);
  const double design_effect = independent > 0 ? std::max(1.0, squares / independent) : 1;

  constexpr double kZ = 1.96;
  const double n = static_cast<double>(requests_) / design_effect;
  const double pull = kZ * kZ / n;
  const double centre = (p + pull / 2) / (1 + pull);
  const double half = kZ * std::sqrt(p * (1 - p) / n + pull / (4 * n)) / (1 + pull);
  return {std::clamp(centre - half, 0.0, p), std::clamp(centre + half, p, 1.0)};
}

Verdict Tally::verdict(double goal) const {
  if (requests_ > 0 && attainment() >= goal - 1e-9) return Verdict::kHeld;
  return interval().high >= goal ? Verdict::kUnclear : Verdict::kMissed;
}

}  // namespace cotenant::verify
