#include "policy/plan.h"

#include <algorithm>

#include "util/error.h"

namespace cotenant {

bool same_slices(const Plan& a, const Plan& b) {
  const auto same_slice = [](const Slice& x, const Slice& y) {
    return x.size == y.size && std::ranges::is_permutation(x.models, y.models, {},
                                                           &Placement::model, &Placement::model);
  };
  return std::ranges::equal(a.devices, b.devices, [&](const DevicePlan& x, const DevicePlan& y) {
    return x.device == y.device && std::ranges::equal(x.slices, y.slices, same_slice);
  });
}

const DeviceSpec& spec_of(const std::vector<DeviceSpec>& specs, int device) {
  const auto spec = std::ranges::find_if(specs, [&](const DeviceSpec& candidate) {
    device -= candidate.count;
    return device < 0;
  });
  check(spec != specs.end(), "a plan names only devices that exist");
  return *spec;
}

int device_count(const std::vector<DeviceSpec>& specs) {
  int count = 0;
  for (const DeviceSpec& spec : specs) count += spec.count;
  return count;
}

}  // namespace cotenant
