#pragma once

#include "sim/fleet/trace.h"
#include "sim/model/device_model.h"

// What jobs on one GPU do to each other. Every policy is judged by this.
namespace cotenant::fleet {

// The utilisation that the jobs on one GPU would have, each alone.
struct Demand {
  double inference = 0;
  double training = 0;
  double lightest = 1;  // Of the inference jobs. It has the busiest neighbours.
  double heaviest = 0;  // Of the inference jobs. It is the first to fall behind.
  int inference_jobs = 0;
  int training_jobs = 0;

  void add(Kind kind, double util);
};

// The device model of `simulate`, averaged over time. `awake` is the part of the time in which the
// controller lets training run.
struct Sharing {
  sim::DeviceModel device;
  double slack = 1.5;  // An SLO, over the latency alone.

  // The batch latency of an inference job with utilisation `own`, over its latency alone.
  double latency(const Demand& demand, double own, double awake) const;

  // Whether that is over the SLO, or the job's requests come faster than it can answer them.
  bool is_late(const Demand& demand, double own, double awake) const;
  bool any_late(const Demand& demand, double awake) const;

  // Where the controller settles: the most that makes no job late, or 0 if one is late anyway.
  double most_awake(const Demand& demand) const;

  // Training's speed over its speed alone. It never gets more than inference leaves.
  double training_speed(const Demand& demand, double awake) const;
};

}  // namespace cotenant::fleet
