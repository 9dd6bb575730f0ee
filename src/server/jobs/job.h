#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "job/protocol/page.h"
#include "policy/fair_share.h"
#include "server/jobs/socket.h"

namespace cotenant {

// The server's record of one `cotenant run`. It lasts as long as the connection does.
struct Job {
  JobSocket::Peer peer;
  std::string name;
  std::string command;
  uint64_t memory_limit = 0;  // Zero if it stated none.
  int stop_signal = 0;
  Duration grace{0};

  std::string waiting_for;                // Why it is not admitted yet.
  std::unique_ptr<job::PageWriter> page;  // Null until it is.
  int device = 0;
  UnitRange units;  // Within its device's share.
  bool held = false;
  bool evicted = false;

  // From its own reports, which are believed only as far as they concern itself.
  JobClaim claim;
  uint64_t memory = 0;
  double cpu_s = 0;
  double awake_s = 0;
  double sleep = 0;  // The recent fraction of its time.
  std::optional<Time> reported;

  bool admitted() const { return page != nullptr; }
};

using Jobs = std::list<Job>;

}  // namespace cotenant
