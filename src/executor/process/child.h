#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "config/device_config.h"
#include "policy/profile.h"
#include "util/descriptor.h"
#include "util/time.h"

namespace cotenant {

// The processor time of this process's children so far: live workers with their interpreters, and
// all that have ended.
Duration children_cpu_time();

// What MPS is told, to hold a client to so many units.
int percent_of(const GpuInfo& gpu, int units);

// The variables that show a worker only its GPU, if it has one, and that hold the worker of a slice
// to the slice's SMs.
std::vector<std::string> worker_settings(const DeviceConfig& device, SliceSize size);

// The process of a worker, as its parent sees it. For the one thread that starts it, since the
// kernel tells the worker of that thread's end as its parent's death.
class WorkerChild {
 public:
  // Starts cotenant-worker from this program's folder, with `socket` as its control socket and
  // `settings` in its environment. Throws std::runtime_error.
  WorkerChild(std::vector<std::string> arguments, const std::vector<std::string>& settings,
              Descriptor socket);

  // Kills it if it still runs.
  ~WorkerChild();
  WorkerChild(const WorkerChild&) = delete;
  WorkerChild& operator=(const WorkerChild&) = delete;

  pid_t pid() const { return pid_; }

  // How it ended, such as "died of SIGSEGV", if it has or does within the time.
  const std::optional<std::string>& wait(Duration limit);

  void kill() const;

 private:
  pid_t pid_ = 0;
  std::optional<std::string> ending_;
};

}  // namespace cotenant
