#pragma once

#include <sys/types.h>

#include <map>
#include <set>

// Which job a process on a GPU belongs to. A job is known by its keeper.
namespace cotenant {

// The nearest of the keepers among a process's ancestors, or 0.
pid_t keeper_of(pid_t pid, const std::set<pid_t>& keepers);

// For each keeper, whether the daemon lists one of its processes. Empty if it cannot say.
std::map<pid_t, bool> listed_by_mps(const std::set<pid_t>& keepers);

// Ends the GPU work of a job's clients of MPS. Returns whether the daemon confirmed it for all, and
// there were any. It can take many seconds.
bool terminate_clients_of(pid_t keeper);

}  // namespace cotenant
