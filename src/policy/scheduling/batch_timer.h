#pragma once

#include <optional>

#include "policy/scheduling/lane.h"

namespace cotenant {

// Decides whether one lane's requests wait for others to share their batch, and until when.
//
// They wait only where the rows that are likely to come save a good part of their cost, and never
// so long that the batch would end after the first half of a request's time. Clients that send
// their next request only when they have a reply gain nothing by it. They are recognised by the
// silence in which their waits end, and are then served at once for a while.
class BatchTimer {
 public:
  // Call these for each request, once the lane has it.
  void note_arrival(const Request& request);

  // For a lane's first request. With `longest` it waits up to that, whether or not it pays.
  void begin(const Lane& lane, const Request& request, std::optional<Duration> longest, Time now);

  // For the requests that come during a wait. It ends once the batch is full.
  void include(const Lane& lane, const Request& request, Time now);

  bool is_waiting() const { return until_ != kNever; }
  Time until() const { return until_; }
  void cancel() { until_ = kNever; }
  void time_out(Time now);

 private:
  double rows_within(Duration time) const;
  bool pays(const Lane& lane, const Request& request, Duration wait) const;
  Time latest_start(const Lane& lane, const Request& request) const;

  Duration mean_gap_ = kNever;  // Between arrivals.
  Time last_arrival_ = kNever;

  Time began_{0};
  Time until_ = kNever;
  std::optional<Duration> longest_;
  Duration gap_before_{0};  // mean_gap_ when the wait began.
  double missing_ = 0;      // Arrivals that were expected, since a wait last had a late one.
  Time suspended_until_{0};
};

}  // namespace cotenant
