#include "server/jobs/mps_clients.h"

#include "job/mps/control.h"
#include "job/mps/daemon.h"
#include "util/files.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr int kDeepestTree = 256;

// Nothing where the daemon's ids mean nothing here.
std::optional<std::vector<mps::Client>> local_clients(const mps::Control& control) {
  return mps::membership() && control.shares_process_ids() ? control.clients() : std::nullopt;
}

}  // namespace

pid_t keeper_of(pid_t pid, const std::set<pid_t>& keepers) {
  for (int depth = 0; pid > 0 && depth < kDeepestTree; ++depth) {
    const std::string status =
        try_read_file("/proc/" + std::to_string(pid) + "/status").value_or("");
    pid = static_cast<pid_t>(number_after(status, "PPid:").value_or(0));
    if (keepers.contains(pid)) return pid;
  }
  return 0;
}

std::map<pid_t, bool> listed_by_mps(const std::set<pid_t>& keepers) {
  std::map<pid_t, bool> listed;
  const auto clients = local_clients(mps::Control(mps::membership().pipe_directory));
  if (!clients) return listed;
  for (const pid_t keeper : keepers) listed[keeper] = false;
  for (const mps::Client& client : *clients) listed[keeper_of(client.pid, keepers)] = true;
  return listed;
}

bool terminate_clients_of(pid_t keeper) {
  const mps::Control control(mps::membership().pipe_directory);
  std::set<pid_t> terminated;
  bool confirmed = true;
  for (const mps::Client& client : local_clients(control).value_or(std::vector<mps::Client>())) {
    if (keeper_of(client.pid, {keeper}) > 0 && terminated.insert(client.pid).second) {
      confirmed &= control.terminate(client);
    }
  }
  return confirmed && !terminated.empty();
}

}  // namespace cotenant
