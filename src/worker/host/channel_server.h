#pragma once

#include <stop_token>

#include "executor/process/ipc/mailbox.h"
#include "worker/host/open_models.h"
#include "worker/host/reclaimer.h"

namespace cotenant {

class Gpu;

// What the channels of a worker share. It lasts as long as the process.
struct WorkerState {
  const Engine& engine;
  std::string gpu_uuid;  // Empty on cores.
  Gpu* gpu;  // Null there, and where the models are code, which opens the GPU by itself.
  OpenModels models{engine};
  Reclaimer reclaimer{engine.runs_code()};
};

// The worker's end of one channel.
class ChannelServer {
 public:
  // `descriptors` are as ipc::AddChannel says.
  ChannelServer(WorkerState& state, std::vector<Descriptor> descriptors);

  // Answers requests on this thread, until the channel closes.
  void serve(const ipc::AddChannel& settings);

  // For Gpu::on_shortage(). It asks through the channel that this thread serves, and waits.
  static void ask_for_room(uint64_t bytes);

  // For listen_to_compiling(). It tells each channel that is opening a model, since one opening
  // may wait for another.
  static void report_compiling();

  // For listen_to_delegation(). It tells the channel that this thread serves.
  static void report_delegate(pid_t process);

  // From any thread: passes a request to stop on to the engine; and ends serve().
  void check_for_stop();
  void close();

 private:
  size_t answer();
  ipc::Reply handle(const ipc::Request& request);
  std::stop_token begin_request();

  WorkerState& state_;
  ipc::Mailbox mailbox_;
  std::vector<Descriptor> files_;
  std::atomic<bool> is_closed_ = false;
  Mutex mutex_;
  std::stop_source stop_ GUARDED_BY(mutex_);
};

}  // namespace cotenant
