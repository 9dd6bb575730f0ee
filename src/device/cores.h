#pragma once

#include <filesystem>
#include <vector>

#include "config/device_config.h"

// Which logical CPUs make up the units of CPU devices.
namespace cotenant {

struct HostCpus {
  std::vector<int> allowed;          // In rising order.
  std::filesystem::path root = "/";  // Where /proc and /sys are.
};

// Gives a CPU device without cores the physical cores that no other device has a thread of. Under a
// CPU quota of fewer cores than that, it gets as many units as the quota pays for, and none is
// pinned: the host's other containers would choose the same cores. Each core that a device lists is
// a unit, and siblings are put side by side. Throws InputError.
void assign_cores(std::vector<DeviceConfig>& devices, const HostCpus& host);

// Refuses listed cores that this process may not use, and drops those that the quota does not pay
// for. Throws InputError.
void check_listed_cores(std::vector<DeviceConfig>& devices, const HostCpus& host);

}  // namespace cotenant
