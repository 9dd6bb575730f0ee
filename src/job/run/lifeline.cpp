#include "job/run/lifeline.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>

#include "job/run/process.h"

namespace cotenant::job {

pid_t Lifeline::target_for(pid_t member) {
  const pid_t group = ::getpgid(member);
  return group > 0 ? -group : member;
}

Lifeline::Lifeline(pid_t member) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
  std::array made = {Descriptor(ends[0]), Descriptor(ends[1])};
  if (!can_spare(made[1])) return;
  ends_ = std::move(made);
  for (const Descriptor& end : ends_) {
    ::fcntl(end.get(), F_SETOWN, target_for(member));
    ::fcntl(end.get(), F_SETSIG, SIGCONT);
    ::fcntl(end.get(), F_SETFL, O_ASYNC);
  }
}

Lifeline::~Lifeline() {
  for (const Descriptor& end : ends_) ::fcntl(end.get(), F_SETFL, 0);
}

}  // namespace cotenant::job
