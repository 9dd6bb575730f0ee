#pragma once

#include <optional>

#include "sim/fleet/replay.h"

// The inverse question: how much training fits on a given fleet beside the trace's inference?
namespace cotenant::fleet {

// What the endless backlog of training is made of: one-GPU jobs like this.
struct TypicalJob {
  double util = 0.8;
  double memory_gib = 0;
  bool assumed = false;  // The trace has no training to take it from.
};

// The mean of the trace's training, weighted by GPU-time.
TypicalJob typical_training(const Trace& trace);

struct Capacity {
  int inference_peak_gpus = 0;

  // The training done by the trace's end, as the GPU-hours that it would take alone. Nothing if
  // inference alone needs more GPUs than there are.
  std::optional<double> training_gpu_hours;
};

// Inference is placed first. The backlog takes all the room that the policy allows it, gives it up
// whenever inference needs it, and pays a restart each time that it takes it again.
Capacity training_capacity(const Trace& trace, Policy policy, const Settings& settings, int gpus,
                           const Progress& on_progress = {});

}  // namespace cotenant::fleet
