#pragma once

#include <memory>
#include <thread>

#include "job/gpu/launch_gate.h"
#include "job/protocol/page.h"
#include "job/run/confinement.h"
#include "job/run/core_gate.h"
#include "job/run/freezer.h"
#include "util/mutex.h"

namespace cotenant::job {

// Applies the server's orders to the job. Its thread does nothing but wait for them, so that a
// pause never queues behind slower work. Any thread may call the rest.
//
// A pause stops only the processes that are awake, unless the job is held or the pause has lasted a
// second. While none is awake or stopped, the job is dormant: the thread is woken for nothing, and
// tick() reads the orders instead.
class Pauser {
 public:
  // `attention` is an eventfd, written when the tree or the job's cores need a look. With a
  // launch gate, a pause shuts that and stops no process, unless the job is held.
  Pauser(bool pause_without_server, int attention, LaunchGate* launch_gate);
  ~Pauser();

  // Null when the server has gone.
  void follow(std::shared_ptr<const PageReader> page);

  // See Sleepers::awake().
  void set_processes(Descendants all, Descendants awake);
  void set_newest_seen(const std::string& id);

  // Gives every thread the confinement's cores and priority, less the cores that are vacated.
  void confine(const Confinement& confinement, const Descendants& all);

  // See CoreGate::set_single_threaded().
  void set_single_threaded(bool single);

  // Call this four times a second, with the processes that have run since the last time. It stops
  // again any of them that someone has continued during a pause.
  void tick(const Descendants& have_run);

  // Lets the job run now so that it can take a signal. For `duration` after that, a hold is
  // ignored and the job gets at least half of the time, so that it can save its work and end.
  void grant_time(Duration duration);
  void revoke_time();

  // Keeps exactly these processes stopped, even while the job runs.
  void hold(const Descendants& descendants);

  // From now on a pause stops the processes too.
  void use_signals();

  // While this is set the job is paused, whatever else applies, but left able to drain.
  void force_pause(bool forced);

  // Ctrl-Z, and `fg` or `bg`. A suspended job stays stopped whatever the server says.
  void suspend(pid_t leader);
  void unsuspend();

  // Continues everything, for good.
  void release();

  bool is_running() const;
  Duration time_running() const;
  uint64_t stops() const;
  bool has_met_a_watcher() const;

  // Whether the job is dormant, or has been stopped for long. Then it needs few looks.
  bool is_quiet() const;

 private:
  void run();
  Orders read_orders(Time now) REQUIRES(mutex_);
  bool should_pause(Time now, Time& recheck) REQUIRES(mutex_);
  Duration time_running_at(Time now) const REQUIRES(mutex_);
  bool needs_stopping(Time now) const REQUIRES(mutex_);
  bool is_dormant() const REQUIRES(mutex_);
  bool stop_processes(Time now) REQUIRES(mutex_);
  void move_off_vacated_cores(Time now, Time& recheck) REQUIRES(mutex_);
  Time apply(Time now) REQUIRES(mutex_);
  void apply_and_wake() REQUIRES(mutex_);
  void ask_for_attention() const;

  const bool pause_without_server_;
  const int attention_;
  LaunchGate* const launch_gate_;

  mutable Mutex mutex_;
  Condition changed_;
  std::shared_ptr<const PageReader> page_ GUARDED_BY(mutex_);
  bool waits_on_page_ GUARDED_BY(mutex_) = false;
  uint32_t renewals_ GUARDED_BY(mutex_) = 0;
  Time renewed_at_ GUARDED_BY(mutex_){0};
  Time read_at_ GUARDED_BY(mutex_){0};
  uint32_t cores_sequence_ GUARDED_BY(mutex_) = 0;
  uint32_t sequence_at_tick_ GUARDED_BY(mutex_) = 0;

  Descendants all_ GUARDED_BY(mutex_);
  Descendants awake_ GUARDED_BY(mutex_);
  std::string newest_seen_ GUARDED_BY(mutex_);
  Freezer freezer_ GUARDED_BY(mutex_);
  CoreGate core_gate_ GUARDED_BY(mutex_);
  CpuSet vacated_ GUARDED_BY(mutex_);  // As the orders last said.
  Time return_at_ GUARDED_BY(mutex_) = kNever;
  bool has_stopped_all_ GUARDED_BY(mutex_) = false;
  uint64_t stops_ GUARDED_BY(mutex_) = 0;

  bool uses_signals_ GUARDED_BY(mutex_);
  bool paused_ GUARDED_BY(mutex_) = false;
  bool held_ GUARDED_BY(mutex_) = false;
  bool forced_ GUARDED_BY(mutex_) = false;
  bool suspended_ GUARDED_BY(mutex_) = false;
  bool released_ GUARDED_BY(mutex_) = false;
  Time changed_at_ GUARDED_BY(mutex_);
  Time unbroken_since_ GUARDED_BY(mutex_){0};  // The present pause is known to be this old.
  Duration time_running_ GUARDED_BY(mutex_){0};
  Time resume_at_ GUARDED_BY(mutex_) = kNever;

  // See grant_time().
  Time turn_until_ GUARDED_BY(mutex_){0};
  Time granted_from_ GUARDED_BY(mutex_){0};
  Time granted_until_ GUARDED_BY(mutex_){0};
  Duration running_before_grant_ GUARDED_BY(mutex_){0};

  std::thread thread_;
};

}  // namespace cotenant::job
