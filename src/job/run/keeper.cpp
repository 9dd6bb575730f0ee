#include "job/run/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "job/run/confinement.h"
#include "job/run/gate.h"
#include "job/run/launch.h"
#include "job/run/meter.h"
#include "job/run/witness.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/signals.h"

namespace cotenant::job {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTick = 250ms;
constexpr int kLookForChildrenMs = 50;
constexpr Duration kTimeToEnd = 30s;

bool asks_to_end(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}

Descriptor watch_children() {
  sigset_t child;
  ::sigemptyset(&child);
  ::sigaddset(&child, SIGCHLD);
  return Descriptor(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK));
}

class Keeper {
 public:
  Keeper(const RunOptions& options, ServerLink link, Channel front, Confinement confinement,
         pid_t leader, pid_t front_group)
      : link_(std::move(link)),
        front_(std::move(front)),
        confinement_(std::move(confinement)),
        leader_(leader),
        front_group_(front_group),
        meter_(options.memory),
        gate_(options.pause_without_server, attention_.get()) {}

  void run() {
    front_.send({"started", {{"pid", std::to_string(leader_)}}});
    for (Time next_tick{0}; reap();) {
      const Time now = clock_now();
      const bool tick = now >= next_tick;
      if (tick || newest_process_id() != tree_.newest_seen()) find_descendants();
      if (tick || link_.fd() >= 0) hear_server(now);
      if (!hear_front()) return let_go();
      if (now >= kill_at_) signal_all(SIGKILL);
      confine(tick);
      if (tick) {
        gate_.enforce();
        link_.send(meter_.measure(tree_.descendants(), gate_.is_open(), gate_.time_open(), now));
        next_tick = now + kTick;
      }
      wait_for_news();
    }
    link_.close();
    report_end(false);
  }

 private:
  void find_descendants() {
    tree_.scan();
    gate_.set_descendants(tree_);
  }

  void wait_for_news() {
    pollfd watched[] = {{children_.get(), POLLIN, 0},
                        {attention_.get(), POLLIN, 0},
                        {link_.fd(), POLLIN, 0},
                        {front_.fd(), POLLIN, 0}};
    ::poll(watched, std::size(watched), kLookForChildrenMs);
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
    bool leader_ended = false;
    while ((ended = ::waitpid(-1, &status, WNOHANG)) > 0) {
      if (ended != leader_) continue;
      leader_ = 0;
      status_ = status;
      leader_ended = true;
    }
    if (ended < 0) return false;
    if (leader_ended && eviction_) signal_all(eviction_->signal);
    if (leader_ended && !eviction_) stay_for_the_rest();
    return true;
  }

  // `run` ends with its command, as a shell would expect, but what the command left running is
  // still governed. Our copies of its streams must not keep a pipe open.
  void stay_for_the_rest() {
    report_end(true);
    front_.close();
    const Descriptor null(::open("/dev/null", O_RDWR));
    for (const int stream : {0, 1, 2}) ::dup2(null.get(), stream);
  }

  void report_end(bool lingers) {
    front_.send({"ended",
                 {{"status", std::to_string(status_)},
                  {"evicted", eviction_ ? "1" : "0"},
                  {"lingers", lingers ? "1" : "0"}}});
  }

  void signal_all(int signal) {
    for (const Descendant& each : tree_.scan()) each.process->signal(signal);
  }

  void hear_server(Time now) {
    link_.poll();
    if (link_.page() != page_) gate_.follow(page_ = link_.page());
    if (std::optional<Eviction> eviction = link_.take_eviction()) evict(*eviction, now);
  }

  // The command alone is signalled first, so that it can wind up its workers in its own order.
  void evict(const Eviction& eviction, Time now) {
    kill_at_ = std::min(kill_at_, now + eviction.grace);
    if (eviction_) return;
    eviction_ = eviction;
    say(fmt::format("evicted: {}; sending {}, and SIGKILL after {:g} s", eviction.reason,
                    signal_name(eviction.signal), to_seconds(eviction.grace)));
    gate_.make_way(eviction.grace);
    gate_.unsuspend();
    if (leader_ > 0) {
      ::kill(leader_, eviction.signal);
    } else {
      signal_all(eviction.signal);
    }
  }

  // Returns false if `run` has died.
  bool hear_front() {
    if (!front_.is_open()) return true;
    while (const std::optional<Message> message = front_.receive()) {
      if (message->verb == "signal") {
        const int signal = static_cast<int>(message->number("number").value_or(0));
        gate_.make_way(asks_to_end(signal) ? kTimeToEnd : 0s);
        pass_on(signal, message->flag("to_group"), leader_, front_group_);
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
    const bool changed =
        confinement_.set(page_ ? page_->cores() : std::vector<int>(), link_.os_priority());
    if (changed || tick) confinement_.apply(tree_.descendants(), changed);
  }

  // With nobody left to continue the job should we die too, it is never stopped again.
  void let_go() {
    link_.close();
    find_descendants();
    gate_.release();
    page_.reset();
    confine(false);
    while (::wait(nullptr) > 0) {
    }
  }

  ServerLink link_;
  Channel front_;
  Confinement confinement_;
  pid_t leader_;  // The command's own process, until it ends.
  pid_t front_group_;
  int status_ = 0;
  std::optional<Eviction> eviction_;
  Time kill_at_ = kNever;

  Descriptor children_ = watch_children();
  Descriptor attention_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::shared_ptr<const PageReader> page_;
  Tree tree_;
  Meter meter_;
  Gate gate_;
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

  Confinement confinement;
  confinement.set(link.page()->cores(), link.os_priority());
  const pid_t leader = launch(options.command, confinement, inherited);
  const pid_t front_group = ::getpgrp();
  step_aside();
  Keeper(options, std::move(link), std::move(front), std::move(confinement), leader, front_group)
      .run();
  return 0;
}

}  // namespace cotenant::job
