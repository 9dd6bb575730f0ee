#include "job/run/lost_exits.h"

#include <csignal>

namespace cotenant::job {
namespace {

bool sleeps_with_no_news(const Process& process) {
  return process.stat().value_or(ProcessStat{}).state == 'S' && !process.has_pending(SIGCHLD);
}

}  // namespace

std::optional<int> LostExits::check(const Descendants& descendants, pid_t leader) {
  std::optional<int> leaders_status;
  for (const Descendant& parent : descendants) {
    const Process& wrapper = *parent.process;
    if (!parent.has_children || wrapper.role() != Role::kWrapper) continue;
    for (const Descendant& child : descendants) {
      if (child.parent != wrapper.pid()) continue;
      const ProcessStat stat = child.process->stat().value_or(ProcessStat{});
      if (!stat.has_ended || !sleeps_with_no_news(wrapper)) continue;
      if (++sightings_[child.process->pid()] != 2) continue;
      if (wrapper.pid() == leader) leaders_status = stat.exit_status;
      // At SIGTERM, `script` puts its terminal and its log in order, and exits with 0.
      wrapper.signal(wrapper.pid() == leader || stat.exit_status == 0 ? SIGTERM : SIGKILL);
    }
  }
  return leaders_status;
}

}  // namespace cotenant::job
