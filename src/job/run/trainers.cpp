#include "job/run/trainers.h"

#include <algorithm>

namespace cotenant::job {
namespace {

// Whoever is at the other end of a terminal must go on reading it, and would notice a stop.
bool may_be_held(const Members& members, const Member& member, bool is_watched) {
  const auto has_terminal = [&](const Member& other) {
    return other.stat.leads_terminal && (&other == &member || other.stat.parent == member.pid());
  };
  return (member.role == Role::kShell || member.role == Role::kWrapper) && !is_watched &&
         std::ranges::none_of(members, has_terminal);
}

// `parent` is null for the root.
void collect(const Members& members, const Member& member, const Recipient* parent,
             std::vector<Recipient>& found) {
  if (member.role == Role::kLoader) return;
  if (member.role == Role::kProgram && member.handles()) return found.push_back({member, true});

  const bool is_watched =
      parent != nullptr && parent->member.role == Role::kWrapper && !parent->may_be_held;
  const Recipient self{member, false, may_be_held(members, member, is_watched)};
  found.push_back(self);
  const size_t count = found.size();
  for (const Member& child : members) {
    if (child.stat.parent == member.pid()) collect(members, child, &self, found);
  }
  if (found.size() > count) return;
  found.pop_back();
  const bool is_subshell = member.role == Role::kShell && member.stat.is_fork;
  if (member.handles() && !(is_subshell && parent != nullptr && parent->member.handles())) {
    found.push_back({member, true});
  }
}

}  // namespace

Members survey(const Descendants& descendants, int signal) {
  Members members;
  for (const Descendant& each : descendants) {
    const std::optional<ProcessStat> stat = each.process->stat();
    if (!stat || stat->has_ended) continue;
    members.push_back(
        {each.process, *stat, each.process->role(), each.process->response_to(signal)});
  }
  return members;
}

std::vector<Recipient> find_trainers(const Members& members, const Member& root) {
  std::vector<Recipient> found;
  collect(members, root, nullptr, found);
  return found;
}

bool works_for(const Member& child, const Member& parent) {
  const auto starts_a_worker = [](const std::string& word) {
    return word.starts_with("from multiprocessing.");
  };
  return child.stat.is_fork || 2 * child.stat.resident_bytes < parent.stat.resident_bytes ||
         std::ranges::any_of(child.process->arguments(), starts_a_worker);
}

}  // namespace cotenant::job
