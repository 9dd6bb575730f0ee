#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensor/tensor.h"
#include "util/time.h"

namespace cotenant {

// How a request ended.
enum class Ending {
  kServed,
  kInvalid,  // The request is at fault.
  kQueueFull,
  kLate,  // By `late: reject`.
  kExpired,
  kAbandoned,  // Its client left while it waited.
  kFailed,
  kNotReady,  // The server is starting or stopping.
};
inline constexpr int kEndingCount = static_cast<int>(Ending::kNotReady) + 1;

struct Outcome {
  Ending ending = Ending::kServed;
  std::string message;
  std::vector<Tensor> outputs;
};

// One run of one model: a request, or a stage of one.
struct Task {
  int model = 0;                     // An index into the scheduler's models.
  std::vector<Tensor> inputs;        // Checked, and in the model's order.
  std::vector<std::string> outputs;  // Those to return.
  Time arrived{0};
  Time deadline = kNever;
  std::function<bool()> is_abandoned;
  std::function<void(Outcome)> done;  // Called once, on any thread, with no lock held.
};

}  // namespace cotenant
