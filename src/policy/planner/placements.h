#pragma once

#include <string>
#include <vector>

#include "policy/planner/queueing.h"

// Writing a plan, and reading one.
namespace cotenant::planner {

// Numbers the devices, and turns the rates that a policy worked with into shares of the stated
// ones.
class PlanBuilder {
 public:
  PlanBuilder(const std::vector<DeviceSpec>& devices, const std::vector<Demand>& demands);

  void add_device(int spec) { plan_.devices.emplace_back(next_device_[spec]++); }
  void add_slice(SliceSize size) { plan_.devices.back().slices.emplace_back(size); }
  void add(int demand, int batch, double rate);
  Plan finish() &&;

 private:
  const std::vector<Demand>& demands_;
  std::vector<int> next_device_;  // By kind.
  std::vector<double> placed_;
  Plan plan_;
};

template <typename AnyPlan, typename Visit>
void for_each_placement(AnyPlan& plan, Visit visit) {
  for (auto& device : plan.devices) {
    for (auto& slice : device.slices) {
      for (auto& placement : slice.models) visit(placement);
    }
  }
}

// The input's demands under the plan's budgets, with any stage's model that the plan also places
// by itself.
std::vector<Demand> demands_in(const PlanInput& input, const Plan& plan);

// Whether every model that the plan names is among the demands. The functions below need that.
bool knows_all(const std::vector<Demand>& demands, const Plan& plan);
int index_of(const std::vector<Demand>& demands, const std::string& name);

// Adds the models that the plan lacks, since a live server can be asked for any. One that is only
// a stage goes where that stage runs, with its cap.
void place_the_rest(const PlanInput& input, Plan& plan);

// Null where the model has no profile for that slice.
const Curve* curve_in(const PlanInput& input, const std::vector<Demand>& demands,
                      const DevicePlan& device, const Slice& slice, const Placement& placement);

// The fraction of its model's requests that a placement gets.
double share_in(const Plan& plan, const Placement& placement);

// A type for each slice of a device, with costs for the models that it has, up to their caps. Times
// allow for the other slices' launches, and for each of them running its heaviest batch.
std::vector<SliceType> slice_types_in(const PlanInput& input, const std::vector<Demand>& demands,
                                      const Plan& plan, const DevicePlan& device);

// A slice of such a type with its part of each demand, less those that have no profile for it.
SliceQueue queue_in(const std::vector<Demand>& demands, const Plan& plan, const Slice& slice,
                    const SliceType& shape);

}  // namespace cotenant::planner
