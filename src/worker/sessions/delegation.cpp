#include "worker/sessions/delegation.h"

#include "util/clock.h"
#include "util/log.h"
#include "util/process_tree.h"
#include "worker/engines/plugin.h"

namespace cotenant {
namespace {

DelegationListeners delegation_listeners;
thread_local RunScope* current_run = nullptr;

void log_for_engine(int32_t level, const char* line) {
  log::write(level == COTENANT_ERROR     ? log::Level::kError
             : level == COTENANT_WARNING ? log::Level::kWarning
                                         : log::Level::kInfo,
             line);
}

void delegate_run(int32_t process) {
  if (current_run != nullptr) current_run->delegate_to(process);
  if (delegation_listeners.on_delegate != nullptr) delegation_listeners.on_delegate(process);
}

int32_t level_of_run() { return current_run != nullptr ? current_run->level() : -1; }

void report_death(const char* how) {
  if (delegation_listeners.on_death != nullptr) delegation_listeners.on_death(how);
}

}  // namespace

const cotenant_host& host_for_engines() {
  static constexpr cotenant_host kHost = {log_for_engine, delegate_run, level_of_run, report_death};
  return kHost;
}

void listen_to_delegation(DelegationListeners listeners) { delegation_listeners = listeners; }

RunScope::RunScope(int level, bool is_timed) : level_(level), is_timed_(is_timed) {
  start_ = clocks();
  current_run = this;
}

RunScope::~RunScope() { current_run = nullptr; }

void RunScope::delegate_to(pid_t process) {
  const Duration used = cpu_time();
  delegate_ = process;
  start_ = clocks() - used;
}

Duration RunScope::cpu_time() const { return std::max(clocks() - start_, Duration::zero()); }

Duration RunScope::clocks() const {
  if (!is_timed_) return Duration::zero();
  return cotenant::cpu_time(CLOCK_THREAD_CPUTIME_ID) +
         (delegate_ != 0 ? cpu_time_of_process(delegate_) : Duration::zero());
}

}  // namespace cotenant
