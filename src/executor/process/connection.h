#pragma once

#include <deque>
#include <map>
#include <thread>

#include "executor/process/channel.h"
#include "executor/process/ipc/packets.h"
#include "executor/process/worker_process.h"

namespace cotenant {

class WorkerChild;

// The life of one worker: its start, its control socket, its channels and its loss. A monitor
// thread owns the process. Sessions share this object, so it may outlive both. Thread-safe.
class WorkerConnection {
 public:
  // As WorkerProcess's constructor and destructor.
  explicit WorkerConnection(WorkerProcess::Options options);
  void shut_down();

  pid_t pid() const { return pid_; }
  bool is_lost() const { return is_lost_; }
  const WorkerProcess::Options& options() const { return options_; }
  const GpuInfo& gpu() const { return gpu_info_; }

  // It comes taken. `files` are for an OpenRequest. Throws ExecutionError.
  std::shared_ptr<WorkerChannel> add_channel(const std::vector<int>& cores, bool background,
                                             std::vector<Descriptor> files = {}, int level = 0);

  // Never blocks. Commands arrive in order, unless the worker is lost.
  void send(const ipc::Command& command, std::vector<Descriptor> descriptors = {});

  // Returns the session's number. Closing it never blocks.
  uint64_t add_session();
  void close_session(uint64_t session);

  // Has the worker killed, without waiting. `culprit` is the model that is to blame, or 0.
  void end(const std::string& reason, uint64_t culprit);

 private:
  void wait_until_ready();
  void monitor();
  void listen(WorkerChild& child);
  bool receive();
  void finish(WorkerChild& child);
  void trim_channels();

  // The first loss stays. With `blames_running`, the models that are running become its suspects.
  void lose(WorkerLoss loss, bool blames_running);
  void flush() REQUIRES(mutex_);
  void wake_monitor() const;
  std::vector<std::shared_ptr<WorkerChannel>> live_channels() REQUIRES(mutex_);

  WorkerProcess::Options options_;
  GpuInfo gpu_info_;
  std::string gpu_;  // Its UUID. Empty on cores.
  int gpu_index_;
  std::vector<std::string> settings_;  // For its environment.
  int gpu_generation_;
  Descriptor socket_;
  Descriptor workers_socket_;
  Descriptor wakeup_;
  std::atomic<pid_t> pid_ = 0;
  std::atomic<bool> is_lost_ = false;
  std::atomic<uint64_t> last_number_ = 0;

  Mutex mutex_;
  Condition changed_;
  bool is_ready_ GUARDED_BY(mutex_) = false;
  bool is_shutting_down_ GUARDED_BY(mutex_) = false;
  bool exits_by_itself_ GUARDED_BY(mutex_) = false;
  std::optional<ipc::Failure> start_failure_ GUARDED_BY(mutex_);
  WorkerLoss loss_ GUARDED_BY(mutex_);
  int sessions_ GUARDED_BY(mutex_) = 0;
  std::deque<ipc::Packet> unsent_ GUARDED_BY(mutex_);
  std::map<uint64_t, std::weak_ptr<WorkerChannel>> channels_ GUARDED_BY(mutex_);

  bool is_finalizing_ = false;  // For the monitor.
  std::thread monitor_;
};

}  // namespace cotenant
