#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "util/clock.h"

// What NVIDIA's management library says of the GPU with a given UUID. It is loaded on first use and
// makes no CUDA context. All of this is thread-safe, and gives nothing where NVML cannot say.
namespace cotenant::nvml {

// Empty if NVML can be used.
std::string why_unavailable();

struct Memory {
  uint64_t total = 0;  // Less what the driver reserves.
  uint64_t free = 0;
};
std::optional<Memory> memory(const std::string& uuid);

// The bytes held by each process that computes there, MPS clients included. In a container the ids
// may be the host's.
std::optional<std::map<pid_t, uint64_t>> memory_by_process(const std::string& uuid);

// The part of the last sixth of a second, or more, in which any kernel ran.
std::optional<double> busy_fraction(const std::string& uuid);

struct Vitals {
  std::optional<double> busy_fraction;
  std::optional<Memory> memory;
  std::optional<double> power_w;
  std::optional<double> power_limit_w;
};
Vitals vitals(const std::string& uuid);

// The GPU's counters (Hopper and later), from construction until they are read.
class Counters {
 public:
  static constexpr Duration kLeastTime = std::chrono::milliseconds(100);

  explicit Counters(std::string uuid);

  bool are_available() const { return first_sample_ != nullptr; }

  // The part of the memory's bandwidth that was used. Nothing until kLeastTime has passed.
  std::optional<double> dram_utilisation() const;

 private:
  std::string uuid_;
  std::shared_ptr<void> first_sample_;
  Time started_;
};

// Reports, on a thread of its own, critical Xid errors from now on and GPUs that are lost.
class XidWatch {
 public:
  static constexpr uint64_t kLost = 79;  // The Xid for a GPU that has fallen off the bus.
  using Report = std::function<void(const std::string& uuid, uint64_t xid)>;

  XidWatch(const std::vector<std::string>& uuids, Report report);

  bool is_watching() const { return thread_.joinable(); }

 private:
  std::jthread thread_;
};

}  // namespace cotenant::nvml
