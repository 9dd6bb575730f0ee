#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/time.h"

// What this machine, and this process's cgroups, have to give. `root` is where /proc and /sys are.
namespace cotenant {

// In cores, if a cgroup limits it.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

struct HostMemory {
  uint64_t total = 0;
  uint64_t available = 0;
};
// The machine's, or a cgroup's where that is less.
HostMemory host_memory(const std::filesystem::path& root = "/");

// The processor's make, model and features: what decides whether a profile carries over.
std::string processor_identity();

// The time that these cores have spent on any work, other programs' included.
Duration busy_time(const std::vector<int>& cores);

// This process's own.
uint64_t resident_memory();

}  // namespace cotenant
