#pragma once

#include <limits>
#include <vector>

#include "policy/planner/draws.h"
#include "policy/planner/slice_types.h"
#include "util/histogram.h"

// Replays one slice under the server's own dispatcher.
namespace cotenant::planner {

inline constexpr double kNoArrival = std::numeric_limits<double>::infinity();

// How a demand's requests fared, over all of its slices.
struct ReplayTally {
  Histogram latencies;
  double miss = 0;
};

// A demand's requests on the slice.
struct ReplayLane {
  const Demand* demand;
  const BatchCosts* costs;
  int cap;
  double share;     // Of the demand's requests.
  int copies;       // The slices that this one stands for.
  double flood_ms;  // As SliceQueue::flood_ms().
  ReplayTally* tally;
  std::vector<double> arrivals;  // In milliseconds. Ends in kNoArrival.

  // Adds one of `count` requests to the tally.
  void record(double latency_ms, size_t count) const {
    const double weight = copies * share / static_cast<double>(count);
    tally->latencies.add(latency_ms, weight);
    if (latency_ms > demand->slo_ms * (1 + 1e-7)) tally->miss += weight;
  }
};

// Draws each request from its demand's mix, and each batch's time from the spread. Lanes with an
// SLO are judged with the longest batches that can flood them doing so, and the others at their own
// rates. A slice whose requests are slow to replay gets fewer of its arrivals, with about the work
// that `requests` would usually take.
void serve_as_the_server(const std::vector<ReplayLane>& lanes, const SliceType& shape, int requests,
                         Sampler& random);

}  // namespace cotenant::planner
