#include "server/supervisor/supervisor.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "device/cuda/discovery.h"
#include "device/cuda/fault_watch.h"
#include "device/cuda/vitals_watch.h"
#include "device/gpus.h"
#include "job/mps/daemon.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/signals.h"

namespace cotenant {

// In memory that the two processes share.
struct ServingState {
  static constexpr int kNoFault = -1;

  std::atomic<bool> was_ready = false;
  std::atomic<bool> is_stopping = false;
  std::atomic<bool> awaits_mps_clients = false;  // MPS takes no new one until old ones have gone.
  std::atomic<int> faulted_device = kNoFault;
};

namespace {

using namespace std::chrono_literals;

constexpr int kFailure = 1;
constexpr int kMostFailedStarts = 5;
constexpr Duration kFirstRetry = 500ms;
constexpr Duration kLookEvery = 50ms;
// For a child with a fault to answer its requests and exit.
constexpr Duration kLastWords = 5s;

class Supervisor {
 public:
  Supervisor(const Config& config, std::filesystem::path job_socket);

  // In the parent it returns the exit status, and in each child nothing.
  std::optional<int> run();

  ServingState* state() const { return state_; }

 private:
  void join_mps(bool is_first);
  int wait_for(pid_t child);
  int next_signal(Duration patience);
  bool pause(Duration length);
  void end_mps_clients(int device) const;

  const Config& config_;
  std::filesystem::path job_socket_;
  ServingState* state_;
  sigset_t signals_{};
  int stops_asked_ = 0;
  std::string why_no_mps_;
};

Supervisor::Supervisor(const Config& config, std::filesystem::path job_socket)
    : config_(config), job_socket_(std::move(job_socket)) {
  void* shared = ::mmap(nullptr, sizeof(ServingState), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw_errno("mmap");
  state_ = static_cast<ServingState*>(shared);
  ::sigemptyset(&signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) ::sigaddset(&signals_, signal);
  ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, a child's status would be lost.
}

void Supervisor::join_mps(bool is_first) {
  if (config_.training.isolation != Isolation::kMps) why_no_mps_ = "training.isolation is time";
  const std::vector<std::string> uuids = gpu_uuids(config_.devices);
  if (why_no_mps_.empty() && mps::join(mps::private_folder(job_socket_), uuids) && is_first) {
    // A daemon starts its server only for the first client, and that may fail.
    try {
      examine_gpu(uuids.front());
    } catch (const std::runtime_error& error) {
      why_no_mps_ = fmt::format("a client cannot start under MPS: {}", error.what());
      mps::stop_if_unused();
    }
  }
  if (!why_no_mps_.empty()) mps::stay_out(why_no_mps_);
}

// Returns a request to stop, or zero.
int Supervisor::next_signal(Duration patience) {
  const timespec limit{patience / 1s, (patience % 1s).count()};
  const int signal = ::sigtimedwait(&signals_, nullptr, &limit);
  if (signal != SIGINT && signal != SIGTERM) return 0;
  ++stops_asked_;
  return signal;
}

// Returns false if it is cut short by a request to stop.
bool Supervisor::pause(Duration length) {
  for (const Time end = clock_now() + length; stops_asked_ == 0 && clock_now() < end;) {
    next_signal(kLookEvery);
  }
  return stops_asked_ == 0;
}

// Returns its wait status.
int Supervisor::wait_for(pid_t child) {
  Time pass_on_at = kNever;
  Time kill_at = kNever;
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    // A terminal or a service manager signals both processes. A second signal would cut the
    // child's drain short, so the first is passed on only if the child has not had its own.
    if (const int signal = next_signal(kLookEvery); signal != 0 && stops_asked_ == 1) {
      pass_on_at = clock_now() + 2 * kLookEvery;
    } else if (signal != 0) {
      ::kill(child, signal);
    }
    if (clock_now() >= pass_on_at) {
      if (!state_->is_stopping) ::kill(child, SIGTERM);
      pass_on_at = kNever;
    }
    if (state_->faulted_device != ServingState::kNoFault && kill_at == kNever) {
      kill_at = clock_now() + kLastWords;
    }
    if (clock_now() >= kill_at) {
      log::warn("the serving process has not ended after its fault, so it is killed");
      mps::terminate_client(child);
      ::kill(child, SIGKILL);
      kill_at = kNever;
    }
  }
  return status;
}

// With no device, those of every GPU.
void Supervisor::end_mps_clients(int device) const {
  const bool is_known = device != ServingState::kNoFault;
  const int ended = mps::end_clients(is_known ? config_.devices[device].gpu.uuid : "");
  if (ended > 0) log::warn("ended {} MPS client{}, as MPS requires", ended, ended == 1 ? "" : "s");
}

std::optional<int> Supervisor::run() {
  bool has_served = false;
  for (int failed_starts = 0;;) {
    join_mps(!has_served);
    new (state_) ServingState;
    const pid_t parent = ::getpid();
    const pid_t child = ::fork();
    if (child < 0) throw_errno("fork");
    if (child == 0) {
      // Stop signals stay blocked, so that the driver's threads do not take them. If the parent is
      // killed the child stops in good order, as an MPS client must.
      ::prctl(PR_SET_PDEATHSIG, SIGTERM);
      if (::getppid() != parent) std::_Exit(kFailure);
      return std::nullopt;
    }
    const int status = wait_for(child);
    const int faulted = state_->faulted_device;
    const int exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : kFailure;
    if (WIFSIGNALED(status))
      log::error("the serving process died of {}", signal_name(WTERMSIG(status)));
    if (faulted != ServingState::kNoFault) end_mps_clients(faulted);

    // A server that has never worked is not tried again: its files or its flags may be wrong.
    has_served |= state_->was_ready;
    if (exit_status == 0 || !has_served || stops_asked_ > 0 || state_->is_stopping)
      return exit_status;
    failed_starts = state_->was_ready ? 0 : failed_starts + 1;
    if (failed_starts == kMostFailedStarts) {
      log::error("serving has failed to start {} times in a row", failed_starts);
      return kFailure;
    }
    if (failed_starts > 0) {
      // A crash may have left a fault behind that nobody saw.
      if (state_->awaits_mps_clients) end_mps_clients(ServingState::kNoFault);
      if (!pause(kFirstRetry * (1 << (failed_starts - 1)))) return 0;
    }
    log::warn("starting to serve again, on every device");
  }
}

}  // namespace

void Supervision::note_ready() const {
  if (state_ != nullptr) state_->was_ready = true;
}

void Supervision::note_stopping() const {
  if (state_ != nullptr) state_->is_stopping = true;
}

std::shared_ptr<FaultWatch> Supervision::watch(std::function<void(int device)> fail) const {
  if (state_ == nullptr) return nullptr;
  return std::make_shared<FaultWatch>(
      gpu_uuids(devices_), [this, fail = std::move(fail)](const Gpu& gpu) {
        const auto device = std::ranges::find(devices_, gpu.info().uuid,
                                              [](const DeviceConfig& one) { return one.gpu.uuid; });
        state_->faulted_device = static_cast<int>(device - devices_.begin());
        log::error("GPU {} has a fault: {}", device->index, gpu.fault().value_or(""));
        fail(state_->faulted_device);
        std::_Exit(kFailure);  // Destructors would call the driver.
      });
}

int supervise(const Config& config, const std::filesystem::path& job_socket,
              const ServeFunction& serve) {
  if (gpu_uuids(config.devices).empty()) return serve(config, {nullptr, {}});
  Supervisor supervisor(config, job_socket);
  if (const std::optional<int> status = supervisor.run()) {
    mps::stop_if_unused();
    return *status;
  }
  Config opened = config;
  try {
    open_gpus(opened.devices);
  } catch (const std::runtime_error& error) {
    supervisor.state()->awaits_mps_clients =
        std::string_view(error.what()).ends_with("CUDA_ERROR_MPS_SERVER_NOT_READY");
    throw;
  }
  const VitalsWatch vitals(gpu_uuids(opened.devices));
  return serve(opened, {supervisor.state(), opened.devices});
}

}  // namespace cotenant
