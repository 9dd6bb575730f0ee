#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tensor/tensor.h"
#include "util/time.h"

namespace cotenant {

struct CallChain;
class Reservation;
class SplitRequest;

// How a request ended.
enum class RequestStatus {
  kServed,
  kInvalid,  // The request is at fault.
  kQueueFull,
  kLate,  // By `late: reject`.
  kExpired,
  kAbandoned,  // Its client left while it waited.
  kFailed,
  kNotReady,  // The server is starting or stopping.
};
inline constexpr int kStatusCount = static_cast<int>(RequestStatus::kNotReady) + 1;

// Where a served request's time went. A pipeline's is that of its slowest path.
struct Timings {
  Duration queued{0};
  Duration computing{0};
  Duration beside_jobs{0};  // How much of both training jobs were awake for.
  int rows = 1;
  bool leads_batch = true;  // One request of each batch does, so that batches can be counted.
};

struct Outcome {
  RequestStatus status = RequestStatus::kServed;
  std::string message;
  std::vector<Tensor> outputs;
  Timings timings;
  int64_t version = 0;  // The one that another server answered from. Zero for the endpoint's own.
  bool is_too_large = false;  // With kInvalid: the memory budget could never hold its outputs.

  // From a model that is code: as in ModelResponse.
  int code = 0;
  std::string parameters;
};

// `problem` names the limit that the outputs passed.
inline Outcome reply_too_large(const std::string& model, const std::string& problem) {
  return {.status = RequestStatus::kInvalid,
          .message = "model '" + model + "': " + problem +
                     ", the most that server.memory_budget allows one request",
          .is_too_large = true};
}

// What a client may say about how its request is to be treated.
struct RequestOptions {
  uint64_t priority = 0;  // Among one model's requests 1 goes first, and 0 last.
  Time expires = kNever;  // If it still waits then, it ends as kExpired.

  // The client's own parameters, for a server that the request is forwarded to: the members of a
  // JSON object. They live as long as the request's responder.
  std::string_view parameters;
  std::string_view id;  // So does this.

  Duration timeout{0};       // The request's own, which a queue policy makes one of the times.
  Time delayed_at = kNever;  // If it still waits then, it goes behind the others of its priority.

  // The request's part of the memory budget, or null. It lives as long as the request's responder.
  Reservation* memory = nullptr;
  uint64_t max_reply_bytes = UINT64_MAX;  // What that part can never exceed.

  // It is small and the server has no other request, so the thread that submits it may as well wait
  // a moment for its answer. See DirectRun.
  bool may_run_directly = false;

  std::shared_ptr<CallChain> called_by;  // Null unless a running model made this request.
};

// One run of one model: a request, or a stage of one.
struct Task {
  std::vector<Tensor> inputs;        // Checked, and in the model's order.
  std::vector<std::string> outputs;  // Those to return.
  Time arrived{0};
  Time deadline = kNever;
  RequestOptions options;
  Duration jobs_awake_before{0};      // The runtime's own note.
  std::shared_ptr<void> queue_place;  // Counts it as waiting. Let go of when it starts to run.
  std::function<bool()> is_abandoned;
  std::function<void(Outcome)> done;  // Called once, on any thread, with no lock held.

  // For a part of a request that runs in pieces. Its `inputs` are empty until it runs.
  struct Part {
    std::shared_ptr<SplitRequest> of;
    int first_row = 0;
    int rows = 0;
  };
  Part part;
};

}  // namespace cotenant
