#include "policy/plan.h"

#include <algorithm>

#include "util/error.h"

namespace cotenant {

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
