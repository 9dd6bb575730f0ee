#pragma once

#include <vector>

#include "policy/planner/request_costs.h"

// What a GPU's streams and workers cost each other, beside launching and interference.
namespace cotenant::planner {

// Some of a demand's requests.
struct SharedLoad {
  const Demand* demand;
  double rate;
};

std::vector<SharedLoad> whole_loads(const std::vector<Demand>& demands);

// Each engine of the loads that can run on the device needs a worker.
int engine_count(const PlanInput& input, const DeviceSpec& device,
                 const std::vector<SharedLoad>& loads);

// The factor on batches that run at once. Without MPS, a GPU's workers take turns on all of it.
int turn_taking_slowdown(const DeviceSpec& device, int engines);

// For the contexts of a slice's own workers.
double worker_memory_mib(const DeviceSpec& device, SliceSize size, int engines);

// For each load, what it meets on the other streams of a slice that the loads share. Streams on
// cores do not compete, and there the profiles stand.
std::vector<StreamMates> stream_mates(const PlanInput& input, const DeviceSpec& device,
                                      SliceSize size, const std::vector<SharedLoad>& loads);

}  // namespace cotenant::planner
