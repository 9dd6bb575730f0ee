#include "stats/latencies.h"

#include <hdr/hdr_histogram.h>

#include <algorithm>
#include <new>

namespace cotenant {
namespace {

constexpr int64_t kLongestUs = 3'600'000'000;

hdr_histogram* make_histogram() {
  hdr_histogram* histogram = nullptr;
  if (::hdr_init(1, kLongestUs, 2, &histogram) != 0) throw std::bad_alloc();
  return histogram;
}

}  // namespace

Latencies::Latencies() : histogram_(make_histogram(), ::hdr_close) {}

void Latencies::add(Duration latency) {
  ::hdr_record_value(histogram_.get(), std::clamp<int64_t>(latency.count() / 1000, 1, kLongestUs));
  ++count_;
  total_ms_ += to_ms(latency);
}

void Latencies::add(const Latencies& other) {
  ::hdr_add(histogram_.get(), other.histogram_.get());
  count_ += other.count_;
  total_ms_ += other.total_ms_;
}

void Latencies::clear() {
  ::hdr_reset(histogram_.get());
  count_ = 0;
  total_ms_ = 0;
}

double Latencies::percentile_ms(double percentile) const {
  if (count_ == 0) return 0;
  return static_cast<double>(::hdr_value_at_percentile(histogram_.get(), percentile)) / 1000;
}

}  // namespace cotenant
