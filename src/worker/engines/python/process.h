#pragma once

#include <sys/types.h>

#include <atomic>
#include <exception>
#include <optional>

#include "util/mutex.h"
#include "worker/engines/python/launch.h"

namespace cotenant::python {

// An interpreter, as a process. The worker's child is its keeper (cotenant_model/keeper.py), which
// ends it and all that it has started once this object or this process is gone. A thread here logs
// what it prints, and notices its end. Thread-safe.
class InterpreterProcess {
 public:
  // It starts on `cores`, at the worker's own priority. Throws InputError if there is no program.
  InterpreterProcess(const Launch& launch, const std::vector<int>& cores);
  ~InterpreterProcess();
  InterpreterProcess(const InterpreterProcess&) = delete;
  InterpreterProcess& operator=(const InterpreterProcess&) = delete;

  int channel() const { return channel_.get(); }

  // The interpreter's. Zero until our code runs in it.
  pid_t pid() const { return pid_; }
  pid_t wait_for_pid();

  // The threads of the interpreter, and of what it has started.
  std::vector<pid_t> threads() const;

  // Whether its end is to be told to the host, as a death.
  void expect_to_live(bool expects);

  // From `time` on, KeyboardInterrupt is raised in the model now and then. kNever ends that.
  void interrupt_from(Time time);

  struct Ending {
    std::string how;        // Such as "died of SIGSEGV".
    std::string refusal;    // Why the model cannot be served, if it said.
    std::string last_line;  // That it printed.
  };
  std::optional<Ending> wait_for_end(Duration limit);
  bool has_ended() const { return has_ended_; }

  void kill();

 private:
  void run_thread();
  void spawn();
  void watch();
  int interrupt_if_due();

  // These return false if there was nothing to read.
  bool read_notice();
  bool read_output();
  void log_line(int32_t level, std::string_view line) const;
  void log_output(std::string_view line);
  void finish();

  const Launch& launch_;
  std::vector<int> first_cores_;
  Descriptor channel_;
  Descriptor notices_;
  Descriptor output_;
  Descriptor wakeup_;
  pid_t keeper_ = 0;
  std::atomic<pid_t> pid_ = 0;
  std::atomic<bool> has_ended_ = false;

  // These are the thread's, until it has ended.
  Ending ending_;
  std::string unfinished_line_;

  Mutex mutex_;
  Condition changed_;
  bool has_started_ GUARDED_BY(mutex_) = false;
  std::exception_ptr start_failure_ GUARDED_BY(mutex_);
  bool is_expected_to_live_ GUARDED_BY(mutex_) = false;
  Time interrupt_at_ GUARDED_BY(mutex_) = kNever;
  Time give_up_at_ GUARDED_BY(mutex_) = kNever;  // On a keeper that was told to end it all.

  void* thread_ = nullptr;
};

}  // namespace cotenant::python
