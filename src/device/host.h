#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "policy/governor/quota.h"

// What this machine, and this process's cgroups, have to give. `root` is where /proc and /sys are.
namespace cotenant {

// The tightest, if a cgroup has one.
std::optional<CpuQuota> cpu_quota(const std::filesystem::path& root = "/");

// The periods in which the kernel has stopped this process's cgroups for spending their quotas.
uint64_t throttled_periods(const std::filesystem::path& root = "/");

// The hardware threads of a logical CPU's physical core, itself included, in rising order.
std::vector<int> siblings_of(int cpu, const std::filesystem::path& root = "/");

struct HostMemory {
  uint64_t total = 0;
  uint64_t available = 0;
};
// The machine's, or a cgroup's where that is less.
HostMemory host_memory(const std::filesystem::path& root = "/");

// The processor's make, model and features: what decides whether a profile carries over.
std::string processor_identity();

struct CpuTimes {
  Duration busy{0};    // On any work, other programs' included.
  Duration stolen{0};  // Wanted, and given by a hypervisor to another machine.
};
CpuTimes cpu_times(const std::vector<int>& cpus, const std::filesystem::path& root = "/");
inline Duration busy_time(const std::vector<int>& cpus) { return cpu_times(cpus).busy; }

// This process's own.
uint64_t resident_memory();

}  // namespace cotenant
