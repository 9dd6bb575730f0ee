#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "util/descriptor.h"
#include "util/time.h"

namespace cotenant {

// As WorkerChild::wait() says it.
std::string death_by(int signal);

// The processor time of this process's children so far: live workers, and all that have ended.
Duration children_cpu_time();

// The process of a worker, as its parent sees it. For the one thread that starts it, since the
// kernel tells the worker of that thread's end as its parent's death.
class WorkerChild {
 public:
  // Starts cotenant-worker from this program's folder, with `socket` as its control socket. If
  // `gpu` is not empty, the worker sees only that GPU. Throws std::runtime_error.
  WorkerChild(std::vector<std::string> arguments, const std::string& gpu, Descriptor socket);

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
