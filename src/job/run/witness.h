#pragma once

#include <sys/types.h>

#include <functional>

#include "job/protocol/channel.h"

namespace cotenant::job {

// A signal does not say whether it was sent to `run` alone or to its whole process group, as the
// terminal's and `kill %1`'s are. A job must not get one twice: many take the second as an order to
// quit without saving. So an idle child in the group is asked whether it got the signal too.
class Witness {
 public:
  // The signals in question must be blocked. `prepare` runs in the child.
  explicit Witness(const std::function<void()>& prepare);
  ~Witness();
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;

  bool also_got(int signal);

 private:
  pid_t pid_;
  Channel channel_;
};

// Gives a job a signal that `run` got, unless it has it already as a member of `run_group`.
void pass_on(int signal, bool was_to_group, pid_t leader, pid_t run_group);

}  // namespace cotenant::job
