#pragma once

#include <chrono>

#include "util/time.h"

namespace cotenant::sim {

// How inference and training hinder each other on one simulated device. The defaults describe a GPU
// under MPS; docs/reference/configuration.md gives their sources. Shares and loads are fractions,
// from 0 to 1.
struct DeviceModel {
  // How many times longer a batch takes beside a running job that has the whole device. It falls
  // in a line to 1 with the job's share. The default is a line through GPUColo's Figure 6.
  double slowdown = 1.3;

  // On cores: the same beside a running job that is on none of the batch's cores, and competes only
  // for caches and memory bandwidth.
  double remote_slowdown = 1;

  // A job with a share p trains p^scaling times as fast as with the whole device. The default is
  // how the throughput of large batches grows with the share in iGniter's profiles.
  double scaling = 0.9;

  // A job's speed while inference runs on its units, over its speed while they are idle. Assumed.
  double speed_beside_inference = 0.5;

  // How long a job runs on after it is told to pause, or to leave a core. Assumed.
  Duration pause_delay = std::chrono::microseconds(500);

  // How long a core that a running job has been given back stays unused. Assumed.
  Duration return_delay = std::chrono::milliseconds(1);

  // The training time that a change of share costs. GPUColo reports 5 to 15 s.
  Duration restart_cost = std::chrono::seconds(10);

  // Inference latency over its latency alone, beside a job that is awake that much of the time.
  double inference_slowdown(double share, double awake = 1) const {
    return 1 + (slowdown - 1) * share * awake;
  }

  // Training's speed over its speed alone on the whole device. `inference_load` is the part of the
  // job's waking time in which inference runs.
  double training_speed(double share, double awake, double inference_load) const;

  // The greatest share times awake that slows inference by no more than `allowed`.
  double most_pressure(double allowed) const;
};

}  // namespace cotenant::sim
