#include <algorithm>
#include <utility>

#include "policy/planner/planner.h"
#include "util/error.h"

namespace cotenant {
namespace {

// The memory of a MIG slice comes with its units.
bool has_pooled_memory(const DeviceSpec& spec) {
  return spec.memory_mib && spec.kind != DeviceKind::kA100Mig;
}

// The entry for that device alone, which is split off from the devices that are like it.
DeviceSpec& own_entry(std::vector<DeviceSpec>& specs, int device) {
  size_t entry = &spec_of(specs, device) - specs.data();
  for (size_t i = 0; i < entry; ++i) device -= specs[i].count;
  DeviceSpec rest = specs[entry];
  const int after = rest.count - device - 1;
  specs[entry].count = 1;
  if (after > 0) {
    rest.count = after;
    specs.insert(specs.begin() + static_cast<ptrdiff_t>(entry) + 1, rest);
  }
  if (device > 0) {
    rest.count = device;
    specs.insert(specs.begin() + static_cast<ptrdiff_t>(entry++), rest);
  }
  return specs[entry];
}

}  // namespace

void reserve(PlanInput& input, ReservedRoom reservation) {
  DeviceSpec& spec = own_entry(input.devices, reservation.device);
  check(reservation.units <= spec.units, "a reservation fits its device");
  spec.units -= reservation.units;
  if (has_pooled_memory(spec)) {
    spec.memory_mib = std::max(1.0, *spec.memory_mib - reservation.memory_mib);
  }
  input.reservations.insert(input.reservations.begin(), std::move(reservation));
}

std::vector<DeviceSpec> whole_devices(const PlanInput& input) {
  std::vector<DeviceSpec> devices = input.devices;
  int first = 0;  // The devices of one entry have the same reservations.
  for (DeviceSpec& spec : devices) {
    for (const ReservedRoom& reservation : input.reservations) {
      if (reservation.device != first) continue;
      spec.units += reservation.units;
      if (has_pooled_memory(spec)) *spec.memory_mib += reservation.memory_mib;
    }
    first += spec.count;
  }
  return devices;
}

}  // namespace cotenant
