#include "job/run/trainers.h"

#include <algorithm>
#include <set>
#include <utility>

namespace cotenant::job {
namespace {

using namespace std::chrono_literals;
using Wait = Process::Wait;

constexpr int kLongestPipeline = 4;

bool is_pipe(const std::string& file) { return file.starts_with("pipe:"); }

bool is_much_smaller(const Member& member, const Member& other) {
  return 2 * member.stat.resident_bytes < other.stat.resident_bytes;
}

bool is_from_multiprocessing(const Member& member) {
  return std::ranges::any_of(member.process->arguments(), [](const std::string& word) {
    return word.starts_with("from multiprocessing.");
  });
}

// Whether `parent` has done nothing but wait for `trainer`, which is `child` or lies below it. A
// first rank that starts the other ranks has not, nor has a trainer that workers feed.
bool only_waits(const Member& parent, Wait wait, const Member& child, const Member& trainer) {
  if (wait == Wait::kChild) return true;
  if (child.stat.is_fork || (wait != Wait::kInput && is_from_multiprocessing(child))) return false;
  // A parent that is not seen to wait must have been idle through a second of the trainer's work.
  const Duration margin = wait == Wait::kInput ? 5ms : -50ms;
  return cpu_time_of(parent.pid()) - child.parent_cpu_at_start <
         cpu_time_of(trainer.pid()) / 20 + margin;
}

// Handling the signal does not make a program a trainer: every Python program handles SIGINT.
bool acts_as_launcher(const Members& members, const Member& program) {
  std::optional<Wait> wait;
  for (const Member& child : members) {
    if (child.stat.parent != program.pid()) continue;
    for (const Recipient& each : find_trainers(members, child)) {
      if (!each.is_trainer || is_much_smaller(each.member, program)) continue;
      if (!wait) wait = program.process->waits_for();
      if (only_waits(program, *wait, child, each.member)) return true;
    }
  }
  return false;
}

// Whether `program` waits for a trainer's output, further down a pipeline.
bool is_filter(const Members& members, const Member& program) {
  std::string input = program.process->open_files()[0];
  for (int stage = 0; stage < kLongestPipeline && is_pipe(input); ++stage) {
    const std::string pipe = std::exchange(input, "");
    for (const Member& writer : members) {
      std::map<int, std::string> files = writer.process->open_files();
      if (&writer == &program || (files[1] != pipe && files[2] != pipe)) continue;
      if (writer.role == Role::kProgram && writer.handles() && !is_much_smaller(writer, program)) {
        return program.process->waits_for() == Wait::kInput;
      }
      input = files[0];
    }
  }
  return false;
}

// Whether a child would block on its streams, or under a tracer, were `launcher` stopped.
bool drives_a_child(const Members& members, const Member& launcher) {
  std::set<std::string> pipes;
  for (const auto& [number, file] : launcher.process->open_files()) {
    if (number > 2 && is_pipe(file)) pipes.insert(file);
  }
  return std::ranges::any_of(members, [&](const Member& child) {
    if (child.stat.parent != launcher.pid()) return false;
    std::map<int, std::string> files = child.process->open_files();
    return child.process->is_traced() || pipes.contains(files[0]) || pipes.contains(files[1]) ||
           pipes.contains(files[2]);
  });
}

// Whether trainers may call on `launcher` as they save, as they do on torchrun's store. A pipe of
// which it has both ends is a queue.
bool may_serve_trainers(const Member& launcher) {
  std::set<std::string> pipes;
  for (const auto& [number, file] : launcher.process->open_files()) {
    if (number <= 2) continue;
    if (file.starts_with("socket:") || file.ends_with("/ptmx") || file == "/dev/fuse") return true;
    if (is_pipe(file) && !pipes.insert(file).second) return true;
  }
  return false;
}

// The entry for a process that lies on the way to trainers.
Recipient as_ancestor(const Members& members, const Member& member, bool is_watched) {
  // Whoever is at the other end of a terminal must go on reading it, and would notice a stop.
  const auto has_terminal = [&](const Member& other) {
    return other.stat.leads_terminal && (&other == &member || other.stat.parent == member.pid());
  };
  if (is_watched || std::ranges::any_of(members, has_terminal)) return {member, false};
  if (member.role == Role::kShell || member.role == Role::kWrapper) return {member, false, true};
  if (drives_a_child(members, member)) return {member, false};
  return {member, false, !may_serve_trainers(member), true};
}

// `parent` is null for the root.
void collect(const Members& members, const Member& member, const Recipient* parent,
             std::vector<Recipient>& found) {
  if (member.role == Role::kLoader) return;
  if (member.role == Role::kProgram && member.handles()) {
    if (is_filter(members, member)) return;
    if (!acts_as_launcher(members, member)) return found.push_back({member, true});
  }

  const bool is_watched =
      parent != nullptr && parent->member.role == Role::kWrapper && !parent->may_be_held;
  const Recipient self = as_ancestor(members, member, is_watched);
  found.push_back(self);
  const size_t count = found.size();
  for (const Member& child : members) {
    if (child.stat.parent == member.pid()) collect(members, child, &self, found);
  }
  if (found.size() > count) return;
  found.pop_back();
  const bool is_subshell = member.role == Role::kShell && member.stat.is_fork;
  if (member.handles() && (!is_subshell || parent == nullptr || !parent->member.handles())) {
    found.push_back({member, true});
  }
}

}  // namespace

Members survey(const Descendants& descendants, int signal) {
  Members members;
  for (const Descendant& each : descendants) {
    const std::optional<ProcessStat> stat = each.process->stat();
    if (!stat || stat->has_ended) continue;
    members.push_back({each.process, *stat, each.process->role(), each.process->response_to(signal),
                       each.parent_cpu_at_start});
  }
  return members;
}

std::vector<Recipient> find_trainers(const Members& members, const Member& root) {
  std::vector<Recipient> found;
  collect(members, root, nullptr, found);
  return found;
}

bool works_for(const Member& child, const Member& parent) {
  return child.stat.is_fork || is_much_smaller(child, parent) || is_from_multiprocessing(child);
}

}  // namespace cotenant::job
