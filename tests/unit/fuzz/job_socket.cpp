#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "fuzz/parsers.h"
#include "job/protocol/channel.h"
#include "server/jobs/registry.h"
#include "util/clock.h"
#include "util/text.h"

namespace cotenant::fuzz {
namespace {

constexpr size_t kMostPackets = 8;
constexpr Duration kPatience = std::chrono::seconds(10);

// A controller whose one governor never pauses.
class IdleNode : public JobControllerAccess {
 public:
  JobActions step_jobs(const JobEvent& event) override {
    const MutexLock lock(mutex_);
    return jobs_.step(event, clock_now(), [](const job_action::TellGovernor& /*news*/) {
      return job_event::GovernorDecided{0, {.share = 1}, true};
    });
  }
  void inspect_jobs(const std::function<void(const JobController&, Time)>& look) const override {
    const MutexLock lock(mutex_);
    look(jobs_, clock_now());
  }

 private:
  mutable Mutex mutex_;
  JobController jobs_ GUARDED_BY(mutex_){JobSettings{.devices = {JobDevice()}}};
};

// A real registry, on a socket of its own.
struct Server {
  ~Server() { std::filesystem::remove_all(folder); }

  static std::filesystem::path new_folder() {
    std::string pattern = std::filesystem::temp_directory_path() / "cotenant-fuzz-XXXXXX";
    check(::mkdtemp(pattern.data()) != nullptr, "a folder can be made");
    return pattern;
  }

  std::filesystem::path folder = new_folder();
  Config config{.devices = {{.spec = {.kind = DeviceKind::kCpu, .units = 1},
                             .cores = {0},
                             .cpu_units = {{{0}, {0}}}}}};
  IdleNode node;
  PauseSwitch pauses{config.devices};
  JobRegistry registry{folder / "socket", config, node, pauses};
};

// The registry has dealt with all that came before, and is still in working order.
void expect_a_list(const Server& server) {
  job::Channel asker = job::Channel::connect(server.folder / "socket");
  asker.send({"list", {{"all", "1"}}});
  for (const Time end = clock_now() + kPatience; asker.is_open() && clock_now() < end;) {
    asker.wait(100);  // libFuzzer's timer may cut a wait short.
    const std::optional<job::Message> message = asker.receive();
    if (message && message->verb == "done") return;
  }
  check(false, "the registry answers");
}

}  // namespace

// Each line is a packet, with spaces for its NULs. One that starts with '+' opens a new connection.
void read_job_socket(std::string_view bytes) {
  static const Server server;
  std::vector<job::Channel> channels;
  std::vector<std::string_view> lines = split(bytes, '\n');
  lines.resize(std::min(lines.size(), kMostPackets));
  for (std::string_view line : lines) {
    if (channels.empty() || line.starts_with('+'))
      channels.push_back(job::Channel::connect(server.folder / "socket"));
    std::string packet(line.substr(line.starts_with('+') ? 1 : 0));
    std::ranges::replace(packet, ' ', '\0');
    packet += '\0';
    ::send(channels.back().fd(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (const std::optional<job::Message> message = job::decode(packet)) {
      check(job::decode(job::encode(*message))->fields == message->fields, "a message survives");
    }
    expect_a_list(server);
  }
}

}  // namespace cotenant::fuzz
