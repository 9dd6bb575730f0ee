#pragma once

#include <cstdint>
#include <optional>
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
  bool can_split = false;      // Its rows are independent.
  size_t row_bytes = 0;        // Of its inputs.

  // Its model has one instance for each stream, which runs one batch at a time and may make calls.
  bool runs_code = false;
  uint64_t caller = 0;  // For a call from another model: the batch that made it.

  // The scheduler's own notes.
  bool is_bulk = false;             // It is too large for its SLO, and runs behind the others.
  bool is_piece = false;            // It was cut from another request, which has the last rows.
  int retry_on = -1;                // The device on which it was in a batch that crashed or hung.
  Time last_cut = Time::min();      // When a piece was last cut from it.
  Time own_deadline = Time::min();  // A call's, while `deadline` is the earlier one of its caller.

  bool is_retry() const { return retry_on >= 0; }
};

// Requests of one model and shape that run together.
struct Batch {
  uint64_t id = 0;
  int model = 0;
  int rows = 0;
  std::vector<Request> requests;
  Time started{0};
  Duration expected{0};
  int slice = 0;
  int stream = 0;
  int level = 0;  // See priority_levels.h.

  // If set, the batch's one request is a new piece: the next rows of this request, which waits on.
  std::optional<uint64_t> cut_from;

  uint64_t worker = 0;  // These two are those of its LaneLayout.
  uint64_t session = 0;

  // The scheduler's own note.
  Duration jobs_awake_before{0};
};

// A request that will not run.
struct Dropped {
  enum class Cause { kLate, kExpired, kTimedOut, kCrashedTwice, kDeadlock };
  Request request;
  Cause cause;
};

}  // namespace cotenant
