#pragma once

#include <map>
#include <optional>

#include "job/run/tree.h"

namespace cotenant::job {

// Ends a wrapper that has missed its command's exit, and would wait for ever.
//
// `script` and `su --pty` collect their command only when a SIGCHLD says that it has exited. Linux
// keeps one SIGCHLD at a time, so an exit is lost behind the one that a pause has left unread.
class LostExits {
 public:
  // A wrapper is ended at the second call that finds it asleep beside an uncollected command. If
  // that wrapper is `leader`, this returns the command's status, to stand for the wrapper's. Any
  // other wrapper fails if and only if its command did.
  std::optional<int> check(const Descendants& descendants, pid_t leader);

 private:
  std::map<pid_t, int> sightings_;  // By uncollected command.
};

}  // namespace cotenant::job
