#include "job/run/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "job/run/confinement.h"
#include "job/run/gate.h"
#include "job/run/gpu_job.h"
#include "job/run/launch.h"
#include "job/run/lost_exits.h"
#include "job/run/meter.h"
#include "job/run/stop_signal.h"
#include "job/run/witness.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/signals.h"

namespace cotenant::job {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTick = 250ms;
constexpr int kLookForChildrenMs = 50;
constexpr int kWhileKillingMs = 5;
constexpr Duration kLeastTimeToEnd = 30s;
// Whoever stops a container kills it when its own grace is over, and does not say when that is.
constexpr Duration kTimeToEndAsInit = 1h;

// Whether a signal to `run` asks the job to end. Under `nohup`, SIGHUP does not.
bool asks_to_end(int signal) {
  struct sigaction inherited{};
  ::sigaction(signal, nullptr, &inherited);
  return signal == SIGINT || signal == SIGTERM || signal == SIGQUIT ||
         (signal == SIGHUP && inherited.sa_handler != SIG_IGN);
}

Descriptor watch_children() {
  sigset_t child;
  ::sigemptyset(&child);
  ::sigaddset(&child, SIGCHLD);
  return Descriptor(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK));
}

// What it takes to start the command, the first time or again.
struct Starter {
  pid_t start(ServerLink& link, const GpuJob* gpu) const {
    std::vector<std::string> settings =
        gpu != nullptr ? gpu->settings() : std::vector<std::string>();
    if (link.grant()) std::ranges::copy(link.grant()->settings(), std::back_inserter(settings));
    return launch(options.command, settings, confinement, inherited, front_group);
  }

  const RunOptions& options;
  const InheritedSignals& inherited;
  pid_t front_group;
  Confinement confinement;
};

class Keeper {
 public:
  Keeper(Starter starter, ServerLink link, Channel front, GpuJob* gpu, pid_t leader)
      : starter_(std::move(starter)),
        link_(std::move(link)),
        front_(std::move(front)),
        gpu_(gpu),
        leader_(leader),
        meter_(starter_.options.memory),
        gate_(starter_.options.pause_without_server, attention_.get(),
              gpu != nullptr ? gpu->launch_gate() : nullptr) {}

  void run() {
    front_.send({"started", {{"pid", std::to_string(leader_)}}});
    for (Time next_tick{0}; reap() || restart();) {
      const Time now = clock_now();
      const bool tick = now >= next_tick;
      if (tick || newest_process_id() != tree_.newest_seen()) find_descendants();
      if (tick || link_.fd() >= 0) hear_server(now);
      if (!hear_front()) return let_go();
      if (ending_) go_on_ending(now);
      if (stop_) stop_->advance(tree_.descendants(), now);
      if (leader_ == 0 && !ending_) consider_lingering();
      if (!has_watcher_ && gate_.has_met_a_watcher()) {
        has_watcher_ = true;
        front_.send({"watched"});
      }
      confine(tick);
      if (tick) {
        gate_.enforce();
        if (has_watcher_ && !lost_status_)
          lost_status_ = lost_exits_.check(tree_.descendants(), leader_);
        report_usage(now);
        next_tick = now + kTick;
      }
      wait_for_news(ending_ && now >= ending_->kill_at ? kWhileKillingMs : kLookForChildrenMs);
    }
    // The server is to know if a fault ended it.
    if (gpu_ != nullptr) report_usage(clock_now());
    link_.close();
    report_end(false);
  }

 private:
  // An eviction or a restart, under way.
  struct Ending {
    Eviction order;
    Time signal_at = kNever;  // kNever once it is sent.
    Time kill_at = kNever;
    // Many trainers take a second signal as an order to quit without saving. So the order's signal
    // and one like it to `run`, whichever comes first, reach the job as one.
    bool is_merged = false;
  };

  void report_usage(Time now) {
    Message usage = meter_.measure(tree_.descendants(), gate_.is_open(), gate_.time_open(), now);
    if (gpu_ != nullptr) {
      gpu_->review(tree_.descendants(), now);
      gpu_->report(usage, *link_.grant(), now);
      if (gpu_->needs_signals()) gate_.use_signals();
    }
    link_.send(usage);
  }

  void find_descendants() {
    tree_.scan();
    gate_.set_descendants(tree_);
  }

  void wait_for_news(int most_ms) {
    std::vector<pollfd> watched;
    for (const int fd : {children_.get(), attention_.get(), link_.fd(), front_.fd()}) {
      watched.push_back({fd, POLLIN, 0});
    }
    for (const int fd : stop_ ? stop_->handles() : std::vector<int>())
      watched.push_back({fd, POLLIN, 0});
    ::poll(watched.data(), watched.size(), most_ms);
    signalfd_siginfo drained;
    for (const pollfd& counter : {watched[0], watched[1]}) {
      while (counter.revents != 0 && ::read(counter.fd, &drained, sizeof drained) > 0) {
      }
    }
  }

  // Returns whether any of the job is left.
  bool reap() {
    int status = 0;
    pid_t ended = 0;
    while ((ended = ::waitpid(-1, &status, WNOHANG)) > 0) {
      if (ended != leader_) continue;
      leader_ = 0;
      status_ = std::exchange(lost_status_, std::nullopt).value_or(status);
    }
    return ended == 0;
  }

  bool is_evicted() const { return ending_ && ending_->order.restart_at_percent == 0; }

  // Once the whole job has ended. Returns whether it has been started again.
  bool restart() {
    if (!ending_ || is_evicted()) return false;
    hear_server(clock_now());
    if (!hear_front() || is_evicted() || !gpu_->is_restartable()) return false;
    link_.grant()->percent = std::exchange(ending_, std::nullopt)->order.restart_at_percent;
    gpu_->note_restarted();
    stop_.reset();
    ending_until_ = Time::zero();
    confine(false);
    gate_.seal(false);
    gate_.stop_making_way();
    leader_ = starter_.start(link_, gpu_);
    front_.send({"started", {{"pid", std::to_string(leader_)}}});
    return true;
  }

  // The command has ended, and has left processes. If a signal ended it, they may be saving their
  // work, and that signal may still be on its way from `run`.
  void consider_lingering() {
    if (!front_.is_open()) return;
    if (!asked_to_flush_) asked_to_flush_ = front_.send({"flush"});
    if (is_flushed_ && !(stop_ && stop_->is_under_way())) stay_for_the_rest();
  }

  // `run` ends with its command, as a shell would expect, but what the command left running is
  // still governed. Our copies of its streams must not keep a pipe open.
  void stay_for_the_rest() {
    stop_.reset();
    if (gpu_ != nullptr) gpu_->stop_restarts();
    report_end(true);
    front_.close();
    const Descriptor null(::open("/dev/null", O_RDWR));
    for (const int stream : {0, 1, 2}) ::dup2(null.get(), stream);
  }

  void report_end(bool lingers) {
    front_.send({"ended",
                 {{"status", std::to_string(status_)},
                  {"evicted", is_evicted() ? "1" : "0"},
                  {"lingers", lingers ? "1" : "0"}}});
  }

  StopSignal& begin_stop(int signal, Time deadline) {
    find_descendants();
    confine(false);
    return stop_.emplace(signal, leader_, deadline,
                         [this](const Descendants& held) { gate_.hold(held); });
  }

  void make_way_until(Time end, Time now) {
    gate_.make_way(end - now);
    ending_until_ = std::max(ending_until_, end);
  }

  void hear_server(Time now) {
    link_.poll();
    if (link_.page() != page_) gate_.follow(page_ = link_.page());
    if (std::optional<Eviction> eviction = link_.take_eviction()) begin_ending(*eviction, now);
  }

  void begin_ending(const Eviction& order, Time now) {
    const bool restarts = order.restart_at_percent > 0;
    if (restarts && (ending_ || gpu_ == nullptr || !gpu_->is_restartable())) return;
    if (!is_evicted()) {
      say(fmt::format("{}: {}; sending {}, and SIGKILL after {:g} s",
                      restarts ? "restarting" : "evicted", order.reason, signal_name(order.signal),
                      to_seconds(order.grace)));
    }
    if (restarts) gpu_->note_restart_ordered(now);
    if (ending_) {
      ending_->order.restart_at_percent = 0;
    } else {
      // The signal may end the job on the spot. The gate would drain it first; without the gate,
      // it is stopped until its work should be done.
      const bool is_blind = gpu_ != nullptr && gpu_->needs_signals() && link_.grant()->under_mps();
      if (is_blind) gate_.seal(true);
      ending_ = {order, is_blind ? now + kBlindDrain : now};
    }
    const Time from = ending_->signal_at != kNever ? ending_->signal_at : now;
    if (from + order.grace >= ending_->kill_at) return;
    ending_->kill_at = from + order.grace;
    if (stop_) stop_->set_deadline(ending_->kill_at);
    make_way_until(ending_->kill_at, now);
  }

  void go_on_ending(Time now) {
    if (now >= ending_->signal_at) {
      ending_->signal_at = kNever;
      gate_.unsuspend();
      const int signal = ending_->order.signal;
      if (stop_ && asks_to_end(signal) && stop_->covers(signal, now)) {
        ending_->is_merged = true;
        stop_->set_deadline(ending_->kill_at);
      } else {
        begin_stop(signal, ending_->kill_at);
      }
      stop_->send(tree_.descendants());
      gate_.seal(false);
    }
    if (now < ending_->kill_at) return;
    if (gpu_ != nullptr && !gpu_->is_safe_to_kill(gate_, link_, now)) return;
    for (const Descendant& each : tree_.scan()) each.process->signal(SIGKILL);
  }

  void relay(int signal, bool was_to_group) {
    if (!asks_to_end(signal) && signal != link_.stop_signal()) {
      gate_.make_way(0s);
      return pass_on(signal, was_to_group, leader_, starter_.front_group);
    }
    // A job that its user has told to end is not started again.
    if (asks_to_end(signal) && gpu_ != nullptr) gpu_->stop_restarts();
    const Time now = clock_now();
    const bool stops_container = asks_to_end(signal) && ::getppid() == 1;
    const Time deadline =
        now + std::max(link_.grace(), stops_container ? kTimeToEndAsInit : kLeastTimeToEnd);
    make_way_until(deadline, now);
    if (!was_to_group) {
      if (ending_ && signal == ending_->order.signal && !std::exchange(ending_->is_merged, true))
        return;
      return begin_stop(signal, deadline).send(tree_.descendants());
    }
    // An earlier signal may still have processes to reach.
    if (!ending_) {
      const pid_t group = leader_ > 0 ? ::getpgid(leader_) : starter_.front_group;
      begin_stop(signal, deadline).follow(tree_.descendants(), {starter_.front_group, group});
    }
    pass_on(signal, true, leader_, starter_.front_group);
  }

  // Returns false if `run` has died.
  bool hear_front() {
    if (!front_.is_open()) return true;
    while (const std::optional<Message> message = front_.receive()) {
      if (message->verb == "signal") {
        relay(static_cast<int>(message->number("number").value_or(0)), message->flag("to_group"));
      } else if (message->verb == "flushed") {
        is_flushed_ = true;
      } else if (message->verb == "suspend") {
        gate_.suspend(leader_);
        front_.send({"suspended"});
      } else if (message->verb == "continue") {
        gate_.unsuspend();
      }
    }
    return front_.is_open();
  }

  void confine(bool tick) {
    Confinement& confinement = starter_.confinement;
    // At idle priority, a job that is let run on busy cores gets next to none of their time.
    const bool is_idle = link_.os_priority() && clock_now() >= ending_until_;
    const bool changed = confinement.set(page_ ? page_->cores() : std::vector<int>(), is_idle);
    if (changed || tick) confinement.apply(tree_.descendants(), changed);
  }

  // A job whose `run` has died is never stopped again.
  void let_go() {
    link_.close();
    find_descendants();
    gate_.release();
    page_.reset();
    confine(false);
    while (::wait(nullptr) > 0) {
    }
  }

  Starter starter_;
  ServerLink link_;
  Channel front_;
  GpuJob* gpu_;   // Null unless the job has GPUs.
  pid_t leader_;  // The command's own process, until it ends.
  int status_ = 0;
  std::optional<int> lost_status_;  // What the leader should have ended with. See LostExits.
  std::optional<Ending> ending_;
  Time ending_until_{0};  // Until then, it has been told to stop and may be saving its work.
  bool asked_to_flush_ = false;
  bool is_flushed_ = false;
  bool has_watcher_ = false;  // See Process::watches_for_stops().

  Descriptor children_ = watch_children();
  Descriptor attention_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::shared_ptr<const PageReader> page_;
  Tree tree_;
  Meter meter_;
  LostExits lost_exits_;
  Gate gate_;
  std::optional<StopSignal> stop_;
};

// A process group that loses its last parent in the session while a member is stopped is sent
// SIGHUP. If `run` leads a session with no terminal, the keeper is the only such parent, so it
// leaves the session before there is anything to lose.
void step_aside() {
  const bool has_terminal = static_cast<bool>(Descriptor(::open("/dev/tty", O_RDONLY | O_CLOEXEC)));
  if (!has_terminal && ::getpgrp() == ::getsid(0) && ::setsid() > 0) return;
  ::setpgid(0, 0);
}

}  // namespace

int keep(const RunOptions& options, ServerLink link, Channel front,
         const InheritedSignals& inherited) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, nullptr);

  std::unique_ptr<GpuJob> gpu;
  if (link.grant() && !link.grant()->uuids.empty()) {
    link.introduce_keeper();
    gpu = std::make_unique<GpuJob>(options.restartable);
  }
  Starter starter{options, inherited, ::getpgrp()};
  starter.confinement.set(link.page()->cores(), link.os_priority());
  const pid_t leader = starter.start(link, gpu.get());
  step_aside();
  Keeper(std::move(starter), std::move(link), std::move(front), gpu.get(), leader).run();
  return 0;
}

}  // namespace cotenant::job
