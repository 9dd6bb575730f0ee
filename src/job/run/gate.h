#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "job/gpu/launch_gate.h"
#include "job/protocol/page.h"
#include "job/run/freezer.h"

namespace cotenant::job {

// Applies the server's orders to the job. Its thread does nothing but wait for them, so that a
// pause never queues behind slower work. Any thread may call the rest.
class Gate {
 public:
  // `attention` is an eventfd, written when the tree or the job's cores need a look. With a
  // launch gate, a pause shuts that and stops no process, unless the job is held.
  Gate(bool pause_without_server, int attention, LaunchGate* launch_gate);
  ~Gate();

  // Null when the server has gone.
  void follow(std::shared_ptr<const PageReader> page);
  void set_descendants(const Tree& tree);

  // Lets the job run now so that it can take a signal. For `duration` after that, a hold is
  // ignored and the job gets at least half of the time, so that it can save its work and end.
  void make_way(Duration duration);

  // Ends the time that make_way() gave.
  void stop_making_way();

  // Keeps exactly these processes stopped, even while the job runs.
  void hold(const Descendants& descendants);

  // From now on a pause stops the processes too.
  void use_signals();

  // While it is sealed the job is paused, whatever else applies, but left able to drain.
  void seal(bool sealed);

  // Ctrl-Z, and `fg` or `bg`. A suspended job stays stopped whatever the server says.
  void suspend(pid_t leader);
  void unsuspend();

  // Continues everything, for good.
  void release();

  bool is_open() const;
  Duration time_open() const;
  bool has_met_a_watcher() const;

  // Stops again what someone has continued during a pause.
  void enforce();

 private:
  void run();
  bool should_pause(Time now, Time& recheck);
  Duration time_open_at(Time now) const;
  bool needs_stopping(Time now) const;
  Time apply(Time now);
  void apply_and_wake();
  void ask_for_attention() const;

  const bool pause_without_server_;
  const int attention_;
  LaunchGate* const launch_gate_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<const PageReader> page_;
  Descendants descendants_;
  std::string newest_seen_;
  Freezer freezer_;
  bool uses_signals_;
  bool paused_ = false;
  bool held_ = false;
  bool sealed_ = false;
  bool suspended_ = false;
  bool released_ = false;
  Time changed_at_;
  Duration time_open_{0};
  Time resume_at_ = kNever;
  Time turn_until_{0};
  Time urgent_from_{0};
  Time urgent_until_{0};
  Duration open_before_urgent_{0};
  uint32_t renewals_ = 0;
  Time renewed_at_{0};
  uint32_t cores_sequence_ = 0;

  std::thread thread_;
};

}  // namespace cotenant::job
