#pragma once

#include "util/time.h"

namespace cotenant {

// How much of a batch's time jobs ran: on its own units, and only on other cores.
struct Exposure {
  Duration local{0};
  Duration remote{0};
};

// Learns what fraction of their speed batches lose to jobs, by a least-squares fit of
//
//     took - expected = local harm * local exposure + remote harm * remote exposure
//
// over about the last second of batches. Without evidence the fit tends to a local harm of 1, and
// to a remote harm of 0, so that jobs are let run on other cores and the truth is found.
class HarmEstimator {
 public:
  void learn(Duration took, Duration expected, Exposure exposure);

  double local() const { return local_; }
  double remote() const { return remote_; }
  bool has_seen_local() const { return has_seen_local_; }

 private:
  // Moving sums. Each of local, remote and lost is a fraction of its batch, weighted by its time.
  double weight_ = 0;
  double local_local_ = 0;
  double local_remote_ = 0;
  double remote_remote_ = 0;
  double local_lost_ = 0;
  double remote_lost_ = 0;
  double batches_ = 0;

  double local_ = 1;
  double remote_ = 0;
  bool has_seen_local_ = false;
};

}  // namespace cotenant
