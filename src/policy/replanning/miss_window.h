#pragma once

#include <deque>

#include "policy/live_cost.h"

namespace cotenant {

// Tells whether one model's or pipeline's requests keep missing its SLO. It holds the last 20
// observations in which any request ended, so a slow stream of requests is judged over a longer
// time.
class MissWindow {
 public:
  explicit MissWindow(double percentile) : allowed_(1 - percentile / 100) {}

  // `ended` are the requests since the last observation.
  void observe(const Timeliness& ended);
  void clear() { observations_.clear(); }

  // Clearly more misses than the SLO allows, in several observations and in the latest. One stall
  // of the machine is not that.
  bool is_sustained() const;

  // No more misses than the SLO allows. False while nothing is known.
  bool is_on_time() const;

 private:
  double allowed_misses(const Timeliness& ended) const;
  bool exceeds(const Timeliness& ended) const;
  Timeliness total() const;

  double allowed_;
  std::deque<Timeliness> observations_;
};

}  // namespace cotenant
