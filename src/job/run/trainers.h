#pragma once

#include <vector>

#include "job/run/launchers.h"
#include "job/run/tree.h"

// Finds the processes of a job that a stop signal is meant for.
namespace cotenant::job {

// One living process, as a stop signal would find it.
struct Member {
  std::shared_ptr<const Process> process;
  ProcessStat stat;
  Role role;
  Process::Response response;
  Duration parent_cpu_at_start;

  pid_t pid() const { return process->pid(); }
  bool handles() const { return response == Process::Response::kHandles; }
};
using Members = std::vector<Member>;

Members survey(const Descendants& descendants, int signal);

struct Recipient {
  Member member;
  bool is_trainer;  // Otherwise it lies on the way to one.
  bool may_be_held = false;
  bool may_be_held_after_failure = false;  // Once a child has failed.
};

// The trainers at or below `root`, each after the processes that lead to it. Empty if there is
// none.
//
// A trainer is the first process on its branch that handles the signal, data loaders and output
// filters aside. A shell, wrapper or launcher counts as one only if there is no other below it. A
// program that only waits for a trainer is a launcher, whatever its name.
std::vector<Recipient> find_trainers(const Members& members, const Member& root);

// Whether `child` is more likely to work for `parent` than to be a trainer that it launched.
bool works_for(const Member& child, const Member& parent);

}  // namespace cotenant::job
