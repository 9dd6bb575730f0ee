#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "device/cuda/gpu_info.h"
#include "policy/governor/quota.h"
#include "policy/workload.h"
#include "util/error.h"

namespace cotenant {

// One unit of a CPU device, in the kernel's numbers for logical CPUs.
struct CpuUnit {
  std::vector<int> cpus;  // Those that a job with this unit may run on.
  std::vector<int>
      siblings;  // The hardware threads of its physical core. Empty if it is not pinned.
};

struct DeviceConfig {
  Origin origin;
  DeviceSpec spec;  // For a GPU, or a CPU without `cores`, units are 0 until resolve_devices().
  // kind: cpu. For each unit, the logical CPU that inference is pinned to. Where nothing is pinned
  // these are negative numbers, which only tell the units apart.
  std::vector<int> cores;
  int index = 0;  // kind: cuda. It counts the GPUs that CUDA_VISIBLE_DEVICES shows.
  GpuInfo gpu;    // kind: cuda, after resolve_devices(). Otherwise its uuid is empty.
  bool only_on_request = false;  // It takes only the models whose `instance_group` asks for it.

  // kind: cpu, after resolve_devices().
  std::vector<CpuUnit> cpu_units;
  std::optional<CpuQuota> quota;  // If set, the units are what this pays for, and are not pinned.

  bool is_resolved_gpu() const { return !gpu.uuid.empty(); }

  // In rising order.
  std::vector<int> cpus_of(int first_unit, int units) const {
    std::vector<int> cpus;
    for (int unit = first_unit; unit < first_unit + units; ++unit) {
      cpus.insert(cpus.end(), cpu_units[unit].cpus.begin(), cpu_units[unit].cpus.end());
    }
    std::ranges::sort(cpus);
    cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
    return cpus;
  }
};

inline bool is_gpu(const DeviceConfig& device) { return device.spec.kind == DeviceKind::kCuda; }

}  // namespace cotenant
