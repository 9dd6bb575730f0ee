#pragma once

#include <sys/types.h>

#include <string>

#include "util/time.h"

struct cotenant_host;

// The worker's side of cotenant_host, for an engine that has other processes do its runs.
namespace cotenant {

const cotenant_host& host_for_engines();

// Set them before any session opens. Either may be null.
struct DelegationListeners {
  void (*on_delegate)(pid_t process) = nullptr;  // On the thread of the run.
  void (*on_death)(const std::string& how) = nullptr;
};
void listen_to_delegation(DelegationListeners listeners);

// One run on this thread, as such an engine and the clock see it.
class RunScope {
 public:
  // `level` is as cotenant_host::level returns it.
  RunScope(int level, bool is_timed);
  ~RunScope();
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;

  int level() const { return level_; }
  void delegate_to(pid_t process);

  // So far, of this thread and of the process that it has delegated to. Zero unless it is timed.
  Duration cpu_time() const;

 private:
  Duration clocks() const;

  int level_;
  bool is_timed_;
  pid_t delegate_ = 0;
  Duration start_{0};
};

}  // namespace cotenant
