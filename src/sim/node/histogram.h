#pragma once

#include <cstdint>
#include <vector>

namespace cotenant::sim {

// Positive values in buckets 0.1% wide. It holds only the range that it has seen, so that a short
// run of many models costs little.
class Histogram {
 public:
  void add(double value);

  uint64_t count() const { return count_; }
  double mean() const { return count_ == 0 ? 0 : sum_ / static_cast<double>(count_); }
  double max() const { return max_; }

  // The least value that this fraction of the values do not exceed. Zero if there are none.
  double quantile(double fraction) const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t first_bucket_ = 0;
  uint64_t count_ = 0;
  double sum_ = 0;
  double min_ = 0;
  double max_ = 0;
};

}  // namespace cotenant::sim
