#include "device/cores.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "device/host.h"
#include "util/log.h"

namespace cotenant {
namespace {

// Threads on more cores than the quota pays for are all stopped once it is spent, for up to 100 ms.
size_t cores_within(const std::optional<CpuQuota>& quota) {
  return quota ? static_cast<size_t>(std::max(1.0, std::floor(quota->cores + 0.01))) : SIZE_MAX;
}

bool has_cpu(const std::vector<int>& cpus, int cpu) { return std::ranges::count(cpus, cpu) > 0; }

void add_unit(DeviceConfig& device, int core, CpuUnit unit) {
  device.cores.push_back(core);
  device.cpu_units.push_back(std::move(unit));
  device.spec.units = static_cast<int>(device.cores.size());
}

void group_listed_cores(DeviceConfig& device, const HostCpus& host) {
  const std::vector<int> listed = std::exchange(device.cores, {});
  for (const int core : listed) {
    const std::vector<int> siblings = siblings_of(core, host.root);
    for (const int cpu : siblings) {
      if (has_cpu(listed, cpu) && !has_cpu(device.cores, cpu)) {
        add_unit(device, cpu, {{cpu}, siblings});
      }
    }
  }
}

void take_physical_cores(DeviceConfig& device, std::vector<int> free, const HostCpus& host) {
  while (!free.empty()) {
    CpuUnit unit{.siblings = siblings_of(free.front(), host.root)};
    for (const int cpu : unit.siblings) {
      if (std::erase(free, cpu) > 0) unit.cpus.push_back(cpu);
    }
    const int first = unit.cpus.front();
    add_unit(device, first, std::move(unit));
  }
}

void unpin(DeviceConfig& device, size_t most_units, const CpuQuota& quota) {
  const std::vector<int> cpus = device.cpus_of(0, device.spec.units);
  const auto units = static_cast<int>(std::min(most_units, device.cores.size()));
  device.cores.clear();
  device.cpu_units.clear();
  for (int unit = 0; unit < units; ++unit) add_unit(device, -1 - unit, {.cpus = cpus});
  device.quota = quota;
}

}  // namespace

void assign_cores(std::vector<DeviceConfig>& devices, const HostCpus& host) {
  std::vector<int> free = host.allowed;
  size_t listed = 0;
  for (DeviceConfig& device : devices) {
    if (device.cpu_units.empty()) group_listed_cores(device, host);
    listed += device.cores.size();
    for (const CpuUnit& unit : device.cpu_units) {
      std::erase_if(free, [&](int cpu) { return has_cpu(unit.siblings, cpu); });
    }
  }
  for (DeviceConfig& device : devices) {
    if (device.spec.kind != DeviceKind::kCpu || !device.cores.empty()) continue;
    if (free.empty()) {
      throw InputError("{}: cores: none are left for this device", device.origin.text());
    }
    std::optional<CpuQuota> quota = cpu_quota(host.root);
    if (quota && listed > 0)
      quota->cores = std::max(1.0, quota->cores - static_cast<double>(listed));
    take_physical_cores(device, free, host);
    if (cores_within(quota) < free.size()) unpin(device, cores_within(quota), *quota);
    free.clear();
  }
}

void check_listed_cores(std::vector<DeviceConfig>& devices, const HostCpus& host) {
  size_t paid_for = cores_within(cpu_quota(host.root));
  for (DeviceConfig& device : devices) {
    if (device.cores.empty() || device.quota) continue;
    for (const int core : device.cores) {
      if (has_cpu(host.allowed, core)) continue;
      throw InputError("{}: cores: this process may not use core {}; it may use {}",
                       device.origin.text(), core, fmt::join(host.allowed, ", "));
    }
    const size_t kept = std::clamp<size_t>(paid_for, 1, device.cores.size());
    if (kept < device.cores.size()) {
      log::warn("{}: the CPU quota pays for {} of these {} cores, so only those are used",
                device.origin.text(), kept, device.cores.size());
      device.cores.resize(kept);
      device.cpu_units.resize(kept);
      device.spec.units = static_cast<int>(kept);
    }
    paid_for -= std::min(paid_for, kept);
  }
}

}  // namespace cotenant
