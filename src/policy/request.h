#pragma once

#include <cstdint>
#include <vector>

#include "util/time.h"

namespace cotenant {

// All that scheduling knows of a request. The driver keeps the rest under `id`.
struct Request {
  uint64_t id = 0;
  int model = 0;  // An index into the scheduler's models.
  int rows = 1;
  Time arrived{0};
  Time deadline = kNever;      // kNever for a model without an SLO.
  uint64_t shape = 0;          // Only requests with equal values share a batch.
  double size = 1;             // One row's input elements, over those of the profiled input.
  Time expires = kNever;       // By its own timeout, as against its model's.
  uint32_t rank = UINT32_MAX;  // Among one model's requests, the lowest goes first.
  Time delayed_at = kNever;    // If it still waits then, its rank grows by 1.
};

// Requests of one model and shape that run together.
struct Batch {
  int model = 0;
  int rows = 0;
  std::vector<Request> requests;
  Time started{0};
  Duration expected{0};

  // The scheduler's own notes.
  int slice = 0;
  int plan_number = 0;
  Duration jobs_awake_before{0};
};

// A request that will not run.
struct Dropped {
  enum class Cause { kLate, kExpired, kTimedOut };
  Request request;
  Cause cause;
};

}  // namespace cotenant
