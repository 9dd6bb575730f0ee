#pragma once

#include <chrono>
#include <cstdint>

#include "policy/arrivals.h"
#include "sim/model/device_model.h"

// A check of the `slo` policy's guarantee: with first-come, unbatched service, a request's latency
// is at most what it would be alone, plus the allowance, plus the time that a pause takes.
namespace cotenant::sim {

struct GuaranteeCase {
  double service_ms = 10;
  double slo_ms = 100;
  std::vector<RateStep> steps;
  DeviceModel device;
  bool share_is_placed = false;
  // Whether a second slice, with traffic like the first's, has half of the device. If the share is
  // placed too, the device is of cores, which the job can leave one slice at a time.
  bool has_neighbour = false;
  uint64_t seed = 1;
};

// A case with a random load, burst, SLO, slowdown and pause delay.
GuaranteeCase random_guarantee_case(uint64_t seed);

struct GuaranteeResult {
  uint64_t requests = 0;  // Those that the guarantee covers.
  double worst = 0;       // The greatest delay of a request, over its bound. It holds up to 1.
};

// Runs the case beside a job, and sets each latency against that of a plain first-come queue with
// the same arrivals. A busy period is covered until a request in it is served out of order, which
// the dispatcher does to one that is already late.
GuaranteeResult check_guarantee(const GuaranteeCase& trial);

}  // namespace cotenant::sim
