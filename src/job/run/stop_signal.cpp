#include "job/run/stop_signal.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "util/clock.h"

namespace cotenant::job {
namespace {

using namespace std::chrono_literals;

// For the likes of `tee` to pass on a trainer's last words.
constexpr Duration kWhileOutputDrains = 200ms;
constexpr Duration kLongestDoubt = 60s;
// A job may take a signal and run on for days.
constexpr Duration kBetweenLateLooks = 2s;

bool is_root(const Member& member) { return member.stat.parent == ::getpid(); }

}  // namespace

StopSignal::StopSignal(int signal, pid_t leader, Time deadline, Hold hold)
    : signal_(signal), leader_(leader), deadline_(deadline), hold_(std::move(hold)) {}

StopSignal::~StopSignal() { hold_({}); }

void StopSignal::follow(const Descendants& descendants, const std::set<pid_t>& groups) {
  const Members members = survey(descendants, signal_);
  for (const Member& root : members) {
    if (!is_root(root)) continue;
    for (const Recipient& each : find_trainers(members, root)) {
      if (!each.is_trainer || !groups.contains(::getpgid(each.member.pid()))) continue;
      entries_.push_back({each, true, true});
    }
  }
}

void StopSignal::send(const Descendants& descendants) {
  if (std::exchange(sends_, true)) return;
  const Members members = survey(descendants, signal_);
  const bool has_leader = std::ranges::count(members, leader_, &Member::pid) > 0;
  for (const Member& each : members) {
    if (has_leader ? each.pid() == leader_ : is_root(each)) add(members, each, has_leader);
  }
  signal_those_due(members, clock_now());
}

void StopSignal::advance(const Descendants& descendants, Time now) {
  hold_parents_of_failed(now);
  const auto lives = [](const Entry& entry) {
    const std::optional<ProcessStat> stat = entry.recipient.member.process->stat();
    return stat && !stat->has_ended;
  };
  if (now < next_look_ && std::ranges::all_of(entries_, lives)) return;
  if (now >= deadline_) next_look_ = now + kBetweenLateLooks;
  const Members members = survey(descendants, signal_);
  std::erase_if(entries_, [&](const Entry& entry) {
    return std::ranges::count(members, entry.pid(), &Member::pid) == 0;
  });
  is_under_way_ = std::ranges::any_of(entries_, &Entry::is_of_command);
  if (!sends_) return;
  if (!is_under_way_) rest_at_ = std::min(rest_at_, now + kWhileOutputDrains);
  add_the_rest(members, now);
  signal_those_due(members, now);
  const auto heeds = [](const Member& each) {
    return each.response != Process::Response::kIgnores;
  };
  is_under_way_ |= now < deadline_ && std::ranges::any_of(members, heeds);
}

std::vector<int> StopSignal::handles() const {
  std::vector<int> handles;
  for (const Entry& entry : entries_) {
    if (entry.has_it) handles.push_back(entry.recipient.member.process->handle());
  }
  return handles;
}

bool StopSignal::knows(pid_t pid) const {
  return std::ranges::count(entries_, pid, &Entry::pid) > 0;
}

void StopSignal::add(const Members& members, const Member& root, bool is_of_command) {
  std::vector<Recipient> found = find_trainers(members, root);
  if (found.empty()) found.push_back({root, true});
  for (const Recipient& each : found) {
    if (!knows(each.member.pid())) entries_.push_back({each, is_of_command});
  }
}

void StopSignal::add_the_rest(const Members& members, Time now) {
  for (const Member& member : members) {
    if (knows(member.pid())) continue;
    const auto found = doubts_.find(member.pid());
    const Doubt* doubt = found != doubts_.end() ? &found->second : nullptr;
    const bool is_overdue =
        doubt != nullptr &&
        now >= doubt->since + std::min((deadline_ - doubt->since) / 2, kLongestDoubt);
    if (!is_root(member)) {
      if (is_overdue && doubt->is_awaited_by_shell) add(members, member, false);
      continue;
    }
    const bool may_have_it = doubt != nullptr && doubt->may_be_trainer && !is_overdue &&
                             !find_trainers(members, member).empty();
    if (now >= rest_at_ && !may_have_it) add(members, member, false);
  }
}

bool StopSignal::is_due(const Entry& entry, Time now) const {
  const Recipient& recipient = entry.recipient;
  const auto is_its_child = [&](const Entry& other) {
    return other.recipient.member.stat.parent == entry.pid();
  };
  // A program that was taken for a launcher may be a trainer with no handler, and a helper that
  // stays.
  return recipient.is_trainer || std::ranges::none_of(entries_, is_its_child) ||
         (now >= deadline_ && recipient.member.role == Role::kProgram);
}

void StopSignal::signal_those_due(const Members& members, Time now) {
  hold_ancestors(now);
  for (Entry& entry : entries_) {
    if (entry.has_it || !is_due(entry, now)) continue;
    entry.has_it = true;
    const Member& member = entry.recipient.member;
    for (const Member& child : members) {
      if (child.stat.parent != member.pid() || !member.handles()) continue;
      doubts_[child.pid()] = {now, !works_for(child, member), member.role == Role::kShell};
    }
    member.process->signal(signal_);
    // One that saw a held shell stop may have stopped itself.
    if (!entry.recipient.is_trainer) member.process->signal(SIGCONT);
  }
  hold_ancestors(now);
}

void StopSignal::hold_ancestors(Time now) const {
  Descendants held;
  for (const Entry& entry : entries_) {
    if (!entry.recipient.may_be_held || entry.has_it || now >= deadline_) continue;
    held.push_back({entry.recipient.member.process, entry.recipient.member.stat.parent, true});
  }
  hold_(held);
}

// A launcher that learns of one rank's failure ends the others in the middle of their saves.
void StopSignal::hold_parents_of_failed(Time now) {
  for (const Entry& entry : entries_) {
    const std::optional<ProcessStat> stat = entry.recipient.member.process->stat();
    if (!stat || !stat->has_ended || stat->exit_status == 0) continue;
    const auto parent = std::ranges::find(entries_, stat->parent, &Entry::pid);
    if (parent == entries_.end() || !parent->recipient.may_be_held_after_failure) continue;
    parent->recipient.may_be_held = true;
    hold_ancestors(now);
  }
}

}  // namespace cotenant::job
