#include "sim/node/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cotenant::sim {
namespace {

// A bucket is a double's exponent and the top ten bits of its mantissa.
constexpr int kDroppedBits = 42;
constexpr double kLeastValue = 1e-6;

}  // namespace

void Histogram::add(double value) {
  const uint64_t bucket = std::bit_cast<uint64_t>(std::max(value, kLeastValue)) >> kDroppedBits;
  if (count_++ == 0) {
    first_bucket_ = bucket;
    min_ = value;
  }
  if (bucket < first_bucket_) {
    buckets_.insert(buckets_.begin(), first_bucket_ - bucket, 0);
    first_bucket_ = bucket;
  }
  if (bucket - first_bucket_ >= buckets_.size()) buckets_.resize(bucket - first_bucket_ + 1);
  ++buckets_[bucket - first_bucket_];
  sum_ += value;
  min_ = std::min(min_, value);
  max_ = std::max(max_, value);
}

double Histogram::quantile(double fraction) const {
  const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(count_)));
  uint64_t seen = 0;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    seen += buckets_[i];
    if (seen < rank) continue;
    if (i == 0) return min_;  // Often all of them: requests that did not wait.
    const uint64_t middle = (first_bucket_ + i) << kDroppedBits | uint64_t{1} << (kDroppedBits - 1);
    return std::min(std::bit_cast<double>(middle), max_);
  }
  return max_;
}

}  // namespace cotenant::sim
