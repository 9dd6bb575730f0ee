#pragma once

#include <cstdint>
#include <vector>

#include "util/histogram.h"

namespace cotenant::verify {

// What the measurements say of a promise. kUnclear is short of it, but within the interval.
enum class Verdict { kHeld, kUnclear, kMissed };

struct Interval {
  double low = 0;
  double high = 1;
};

// What became of one model's requests, by the stretch of time in which they were due.
class Tally {
 public:
  void add_served(size_t block, double latency_ms, bool on_time);
  void add_failed(size_t block);
  void append(const Tally& later);

  uint64_t requests() const { return requests_; }
  uint64_t late() const { return late_; }  // Those that failed too.
  uint64_t failed() const { return requests_ - served_ms_.count(); }
  double attainment() const;

  // Wilson's 95% interval of the attainment. Late requests come in clumps, so the count is divided
  // by the design effect: the blocks' variance over that of independent requests.
  Interval interval() const;

  Verdict verdict(double goal) const;

  // Of the requests that were served.
  double latency_ms(double percentile) const { return served_ms_.quantile(percentile / 100); }

 private:
  struct Block {
    uint64_t requests = 0;
    uint64_t late = 0;
  };

  void count(size_t block, bool on_time);

  std::vector<Block> blocks_;
  uint64_t requests_ = 0;
  uint64_t late_ = 0;
  Histogram served_ms_;
};

}  // namespace cotenant::verify
