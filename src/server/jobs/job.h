#pragma once

#include <algorithm>
#include <future>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "job/protocol/page.h"
#include "policy/fair_share.h"
#include "server/jobs/socket.h"

namespace cotenant {

// What only a job on GPUs has.
struct GpuUse {
  int count = 1;
  uint64_t memory_limit = 0;  // On each GPU. Zero if it stated none.
  std::string among;          // The UUIDs that it may have. Empty allows any.
  bool asked_for_time = false;
  bool restartable = false;
  bool started_without_mps = false;

  uint64_t room = 0;        // What was free for it when it was placed.
  std::string why_time;     // Why it was not given MPS. Empty if it was.
  int ordered_percent = 0;  // Of a restart that it has not yet reported.
  uint64_t memory = 0;      // The most on any one of its GPUs.
  bool faulted = false;
  std::future<bool> termination;

  // From its own reports.
  int percent = 0;
  bool is_in_use = false;
  std::optional<bool> attached;
  std::string why_signals;  // Why it has no launch gate. Empty if it has.
  uint64_t launches = 0;
  Duration pause{0};
  bool restarting = false;
  int restarts = 0;
  Duration restart_took{0};

  bool is_restarting() const { return restarting || ordered_percent > 0; }

  // Outside MPS a job takes the whole GPU in turns with inference. So one that is not known to be
  // inside is treated as outside.
  bool must_keep_out_of_the_way() const {
    return !why_time.empty() || (is_in_use && !restarting && attached != true);
  }
};

// The server's record of one `cotenant run`. It lasts as long as the connection does.
struct Job {
  JobSocket::Peer peer;
  std::string name;
  std::string program;
  std::string command;  // Its arguments may be secrets. Only its owner and root are shown them.
  uint64_t memory_limit = 0;  // Zero if it stated none.
  int stop_signal = 0;
  Duration grace{0};
  Time enrolled{0};
  pid_t keeper = 0;           // An ancestor of all of its processes. Zero if it cannot be seen.
  bool takes_grants = false;  // An earlier release's `run` does not.
  std::optional<GpuUse> gpu;

  std::string waiting_for;                // Why it is not admitted yet.
  std::unique_ptr<job::PageWriter> page;  // Null until it is.
  std::vector<int> devices;               // One set of cores, or its GPUs, or none.
  UnitRange units;                        // Within its device's share.
  bool held = false;
  bool evicted = false;

  // From its own reports, which are believed only as far as they concern itself.
  JobClaim claim;
  uint64_t memory = 0;
  double cpu_s = 0;
  double awake_s = 0;
  double sleep = 0;  // The recent fraction of its time.
  std::optional<Time> reported;
  Time last_fed{0};   // When it was last awake for a fair part of its time.
  Time last_turn{0};  // When it last completed a forced turn's worth of running time.
  double awake_at_last_turn_s = 0;

  bool admitted() const { return page != nullptr; }
  bool runs_on(int device) const { return admitted() && std::ranges::count(devices, device) > 0; }
  bool can_restart() const {
    return gpu && gpu->restartable && gpu->why_time.empty() && !held && !evicted &&
           (gpu->restarting || gpu->attached == true);
  }
};

// A job that must end now, for lack of memory.
struct Victim {
  Job* job;
  std::string reason;
  Duration grace;
};

inline uint64_t less(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

using Jobs = std::list<Job>;

}  // namespace cotenant
