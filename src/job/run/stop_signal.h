#pragma once

#include <functional>
#include <map>
#include <set>

#include "job/run/trainers.h"
#include "util/time.h"

namespace cotenant::job {

// One stop signal on its way through a job. No process gets it twice from here.
//
//   1. The command's trainers get it, as if each had been run directly. Without any, the command
//      gets it.
//   2. Each shell or launcher above them gets it when its own have ended. They are kept stopped
//      until then where that is safe, or they would go on to their next command, or end the other
//      ranks when one fails.
//   3. Whatever is left, such as data loaders, gets it in the same way.
//
// A process that handled the signal may have passed it on, unseen. So a trainer that it leaves
// behind gets it only after half of the time, and so does a command that a shell's trap waits for.
class StopSignal {
 public:
  // Keeps exactly these processes stopped.
  using Hold = std::function<void(const Descendants&)>;

  // `leader` is the command's process, or zero if that has ended.
  StopSignal(int signal, pid_t leader, Time deadline, Hold hold);
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  // Instead of send(), for a signal that these process groups have had: it only follows their
  // trainers.
  void follow(const Descendants& descendants, const std::set<pid_t>& groups);

  // Spares the trainers that follow() found. A second call does nothing.
  void send(const Descendants& descendants);

  // Call this often, and when one of handles() is readable.
  void advance(const Descendants& descendants, Time now);
  std::vector<int> handles() const;

  void set_deadline(Time deadline) { deadline_ = deadline; }

  // Whether some process may still be acting on the signal.
  bool is_under_way() const { return is_under_way_; }

  // Whether this is `signal`, and the job is still within its time to act on it.
  bool covers(int signal, Time now) const { return signal == signal_ && now < deadline_; }

 private:
  // A child whose parent handled the signal, and so may have passed it on.
  struct Doubt {
    Time since;
    bool may_be_trainer;
    bool is_awaited_by_shell;
  };

  struct Entry {
    Recipient recipient;
    bool is_of_command;  // As against what the command left.
    bool has_it = false;

    pid_t pid() const { return recipient.member.pid(); }
  };

  bool knows(pid_t pid) const;
  void add(const Members& members, const Member& root, bool is_of_command);
  void add_the_rest(const Members& members, Time now);
  bool is_due(const Entry& entry, Time now) const;
  void signal_those_due(const Members& members, Time now);
  void hold_ancestors(Time now) const;
  void hold_parents_of_failed(Time now);

  int signal_;
  pid_t leader_;
  Time deadline_;
  Hold hold_;
  bool sends_ = false;
  bool is_under_way_ = true;
  std::vector<Entry> entries_;  // Of living processes, parents first.
  std::map<pid_t, Doubt> doubts_;
  Time rest_at_ = kNever;  // When step 3 begins.
  Time next_look_{0};
};

}  // namespace cotenant::job
