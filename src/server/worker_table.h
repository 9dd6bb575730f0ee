#pragma once

#include <atomic>

#include "executor/process/worker_process.h"
#include "policy/models/actions.h"
#include "server/event_queue.h"
#include "server/job_hooks.h"
#include "server/runtime.h"
#include "util/thread_group.h"

namespace cotenant {

class Model;

// Starts and ends worker processes and opens sessions in them, each on a thread of its own, and
// posts what comes of it. Thread-safe.
class WorkerTable {
 public:
  WorkerTable(const Config& config, Runtime& runtime, JobHooks jobs,
              std::shared_ptr<EventQueue> events);
  ~WorkerTable() { stop(); }

  void start(const model_action::StartWorker& action);
  void end(WorkerId id);
  void open(const model_action::Open& action, std::shared_ptr<const Model> model);

  // Zeros unless it has started.
  struct Process {
    int pid = 0;
    uint64_t memory = 0;
  };
  Process process(WorkerId id) const;

  // Ends all of them, and waits for that. No batch may be running.
  void stop();

 private:
  void launch(const model_action::StartWorker& action);
  void end_on_a_thread(std::shared_ptr<WorkerProcess> process);
  model_event::Opened open_sessions(const model_action::Open& action, WorkerProcess& worker,
                                    const std::shared_ptr<const Model>& model);
  void report_loss(const model_action::StartWorker& started, const WorkerLoss& loss);
  bool has_had_own_fault(int device) const;

  const Config& config_;
  Runtime& runtime_;
  const JobHooks jobs_;
  const std::shared_ptr<EventQueue> events_;
  std::atomic<bool> is_stopping_ = false;

  mutable Mutex mutex_;
  std::map<WorkerId, std::shared_ptr<WorkerProcess>> workers_ GUARDED_BY(mutex_);  // Null at first.
  std::set<std::shared_ptr<WorkerProcess>> opening_ GUARDED_BY(mutex_);
  std::map<int, Time> own_faults_ GUARDED_BY(mutex_);  // By GPU, the last that met a running batch.
  ThreadGroup threads_;
};

}  // namespace cotenant
