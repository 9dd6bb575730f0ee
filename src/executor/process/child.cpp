#include "executor/process/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <set>
#include <system_error>
#include <thread>

#include "executor/process/ipc/messages.h"
#include "executor/process/worker_process.h"
#include "job/mps/environment.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/mutex.h"
#include "util/process_tree.h"
#include "util/signals.h"

namespace cotenant {
namespace {

constexpr Duration kTimeToDie = std::chrono::seconds(5);

constexpr const char* kConnectionsVariable = "CUDA_DEVICE_MAX_CONNECTIONS";
constexpr int kConnectionsForTurns = 4;  // A stream to compute on, its spare, and two for copies.

std::atomic<bool> workers_keep_output = false;
constexpr Duration kLookForExitEvery = std::chrono::milliseconds(1);

// The workers that have not been waited for. A worker's time moves from its own clock to that of
// this process's children when it is, so both happen under one lock.
struct LiveWorkers {
  // It is never destroyed, since workers may outlive main().
  static LiveWorkers& get() {
    static auto* workers = new LiveWorkers;
    return *workers;
  }

  void add(pid_t pid) {
    const MutexLock lock(mutex);
    pids.insert(pid);
  }

  bool reap(pid_t pid, int& status) {
    const MutexLock lock(mutex);
    if (::waitpid(pid, &status, WNOHANG) == 0) return false;
    pids.erase(pid);
    return true;
  }

  Mutex mutex;
  std::set<pid_t> pids GUARDED_BY(mutex);

  // The kernel forgets the time of interpreters whose worker is killed.
  Duration last_total GUARDED_BY(mutex){0};
  Duration forgotten GUARDED_BY(mutex){0};
};

// A process that inherits an ignored SIGCHLD is not told how its children end.
void keep_exit_statuses() {
  struct sigaction action{};
  ::sigaction(SIGCHLD, nullptr, &action);
  if (action.sa_handler == SIG_IGN) std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace

void leave_standard_output_to_workers() { workers_keep_output = true; }

Duration children_cpu_time() {
  LiveWorkers& workers = LiveWorkers::get();
  const MutexLock lock(workers.mutex);
  rusage ended{};
  ::getrusage(RUSAGE_CHILDREN, &ended);
  Duration total = std::chrono::seconds(ended.ru_utime.tv_sec + ended.ru_stime.tv_sec) +
                   std::chrono::microseconds(ended.ru_utime.tv_usec + ended.ru_stime.tv_usec);
  for (const pid_t pid : workers.pids) total += cpu_time_of_tree(pid);
  workers.forgotten += std::max(std::exchange(workers.last_total, total) - total, Duration::zero());
  return total + workers.forgotten;
}

// MPS rounds a percentage down to whole pairs of SMs.
int percent_of(const GpuInfo& gpu, int units) {
  return (100 * gpu.sms_of(units) + gpu.sms - 1) / gpu.sms;
}

std::vector<std::string> worker_settings(const DeviceConfig& device, SliceSize size) {
  const GpuInfo& gpu = device.gpu;
  if (gpu.uuid.empty()) return {};
  std::vector settings = {fmt::format("{}={}", mps::kDevicesVariable, gpu.uuid)};
  // Under MPS all clients' connections come from one pool, so a worker takes few where few will do.
  if (size.own_worker) {
    settings.push_back(fmt::format("{}={}", mps::kPercentVariable, percent_of(gpu, size.units)));
    settings.push_back(fmt::format("{}={}", kConnectionsVariable, std::min(32, 2 * size.streams)));
  } else if (device.spec.arrangement == Arrangement::kTurns &&
             std::getenv(kConnectionsVariable) == nullptr) {
    settings.push_back(fmt::format("{}={}", kConnectionsVariable, kConnectionsForTurns));
  }
  return settings;
}

WorkerChild::WorkerChild(std::vector<std::string> arguments,
                         const std::vector<std::string>& settings, Descriptor socket) {
  keep_exit_statuses();
  // An older C library would leave it to be closed on exec if it had the right number already.
  socket = Descriptor(::fcntl(socket.get(), F_DUPFD_CLOEXEC, ipc::kControlDescriptor + 1));
  if (!socket) throw_errno("a descriptor for the worker");
  const std::string program = program_folder() / "cotenant-worker";
  arguments.insert(arguments.begin(), {program, ipc::kProtocol});
  std::vector<std::string> environment = mps::environment_with(settings);

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, socket.get(), ipc::kControlDescriptor);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!workers_keep_output)
    ::posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  // Signals wait until the worker has chosen which to ignore.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t all;
  ::sigfillset(&all);
  ::posix_spawnattr_setsigmask(&attributes, &all);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      ::posix_spawn(&pid_, program.c_str(), &files, &attributes, mps::pointers_to(arguments).data(),
                    mps::pointers_to(environment).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), program);
  LiveWorkers::get().add(pid_);
}

WorkerChild::~WorkerChild() {
  kill();
  if (wait(kTimeToDie)) return;
  log::warn("worker {} has been killed, and is stuck in the kernel", pid_);
}

const std::optional<std::string>& WorkerChild::wait(Duration limit) {
  for (const Time end = clock_now() + limit; !ending_;) {
    int status = 0;
    if (LiveWorkers::get().reap(pid_, status)) {
      ending_ = ending_of(status);
    } else if (clock_now() >= end) {
      break;
    } else {
      std::this_thread::sleep_for(kLookForExitEvery);
    }
  }
  return ending_;
}

void WorkerChild::kill() const {
  if (!ending_) ::kill(pid_, SIGKILL);
}

}  // namespace cotenant
