#include "job/run/tree.h"

#include <fmt/format.h>

#include <cerrno>
#include <map>
#include <unordered_set>

#include "util/files.h"

namespace cotenant::job {

std::string newest_process_id() {
  const std::string load = try_read_file("/proc/loadavg").value_or("");
  return load.substr(load.rfind(' ') + 1);
}

const Descendants& Tree::scan() {
  newest_id_ = newest_process_id();
  std::erase_if(descendants_, [](const Descendant& known) {
    return !known.process->signal(0) && errno == ESRCH;
  });
  std::unordered_set<pid_t> ours = {::getpid()};
  for (const Descendant& known : descendants_) ours.insert(known.process->pid());

  std::unordered_map<pid_t, ino_t> strangers;
  std::multimap<pid_t, std::pair<pid_t, ino_t>> unknown_by_parent;
  for (const auto& [pid, inode] : list_ids("/proc")) {
    if (ours.contains(pid)) continue;
    if (const auto seen = strangers_.find(pid); seen != strangers_.end() && seen->second == inode) {
      strangers.insert(*seen);
    } else if (const auto stat = read_stat(fmt::format("/proc/{}", pid))) {
      unknown_by_parent.insert({stat->parent, {pid, inode}});
    }
  }

  for (std::vector<pid_t> next(ours.begin(), ours.end()); !next.empty();) {
    const pid_t parent = next.back();
    next.pop_back();
    while (const auto child = unknown_by_parent.extract(parent)) {
      next.push_back(child.mapped().first);
      descendants_.push_back(
          {std::make_shared<Process>(next.back()), parent, false, cpu_time_of(parent)});
    }
  }
  std::unordered_set<pid_t> parents;
  for (const Descendant& known : descendants_) parents.insert(known.parent);
  for (Descendant& known : descendants_)
    known.has_children = parents.contains(known.process->pid());

  // A process is a stranger for certain only if its parent is: one whose parent has just gone may
  // be on its way to us, and is looked at again.
  for (const auto& [parent, child] : unknown_by_parent) {
    if (parent == 0 || strangers.contains(parent)) strangers.insert(child);
  }
  strangers_ = std::move(strangers);
  return descendants_;
}

}  // namespace cotenant::job
