#pragma once

#include <string>
#include <vector>

#include "policy/profile.h"
#include "policy/workload.h"

namespace cotenant {

// One model's place on a slice.
struct Placement {
  std::string model;  // ModelSpec::name
  int batch = 1;      // A cap, in rows.
  double rate = 0;    // The requests a second that this slice carries.
  bool operator==(const Placement&) const = default;
};

struct Slice {
  SliceSize size;
  std::vector<Placement> models;  // They take turns.
  bool operator==(const Slice&) const = default;
};

// Slices lie side by side from unit 0, in this order. Training takes units from the other end.
struct DevicePlan {
  int device = 0;  // Counts through the DeviceSpecs in order, `count` for each.
  std::vector<Slice> slices;
  bool operator==(const DevicePlan&) const = default;
};

// The part of a pipeline's SLO that one of its models is given.
struct StageBudget {
  std::string model;  // stage_name()
  double slo_ms = 0;
  bool operator==(const StageBudget&) const = default;
};

struct Plan {
  std::vector<DevicePlan> devices;  // Only those in use.
  std::vector<StageBudget> budgets;
  bool operator==(const Plan&) const = default;
};

// Whether two plans differ at most in rates, batch caps and budgets.
bool same_slices(const Plan& a, const Plan& b);

// The specification of device number `device`.
const DeviceSpec& spec_of(const std::vector<DeviceSpec>& specs, int device);
int device_count(const std::vector<DeviceSpec>& specs);

}  // namespace cotenant
