#include <csignal>
#include <cstdlib>
#include <future>

#include "api/http/server.h"
#include "cli/command.h"
#include "util/files.h"
#include "util/log.h"

namespace cotenant::cli {
namespace {

// Time for the refusals of what was still waiting to reach their clients.
constexpr Duration kLastReplies = std::chrono::seconds(1);

// Waits for SIGINT or SIGTERM. It must be made before any thread, since they inherit its mask.
class StopSignals {
 public:
  StopSignals() {
    ::sigemptyset(&set_);
    for (const int signal : {SIGINT, SIGTERM}) ::sigaddset(&set_, signal);
    ::pthread_sigmask(SIG_BLOCK, &set_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
  }

  // Runs work that cannot be interrupted. A signal meanwhile ends the process at once.
  void unless_signalled(const std::function<void()>& work) const {
    std::future<void> done = std::async(std::launch::async, work);
    const timespec none{};
    while (done.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (::sigtimedwait(&set_, nullptr, &none) > 0) std::_Exit(kSuccess);
    }
    done.get();
  }

  void wait() const {
    while (::sigwaitinfo(&set_, nullptr) < 0) {
    }
  }

 private:
  sigset_t set_{};
};

class Serve : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("config", config_, "The configuration file").shown_as("CONFIG");
    arguments.add("--model-repository", repository_, "Not in this release; use a configuration")
        .shown_as("DIR");
    arguments.add("--host", host_, "The address to listen on");
    arguments.add("--http-port", http_port_, "The port for HTTP and /metrics; 0 takes any")
        .range(0, 65535);
    arguments.add("--grpc-port", grpc_port_, "Reserved for gRPC, which this release does not serve")
        .range(0, 65535);
    arguments.add("--socket", socket_, "Where jobs register (default: this user's own)")
        .shown_as("PATH");
    arguments.add("--plan", plan_, "Keep to a plan saved by `plan --json`").shown_as("FILE");
  }

  int run() override {
    if (repository_) {
      throw InputError(
          "--model-repository: this release does not read one; list the models in a configuration");
    }
    if (!config_) throw InputError("name a configuration: cotenant serve CONFIG");
    Config config = read_config(*config_);
    if (plan_) config.planning.plan = *plan_;

    const StopSignals signals;
    raise_descriptor_limit();
    const std::filesystem::path socket =
        socket_ ? std::filesystem::path(*socket_) : job::default_socket_path();
    Service service(std::move(config), {socket, socket_.has_value()});
    const http::Server server(service, host_, http_port_);
    signals.unless_signalled([&] { service.start(); });
    log::info("ready at {}", server.url());

    signals.wait();
    log::info("stopping");
    service.go_unready();
    signals.unless_signalled([&] {
      server.drain(service.config().server.drain_timeout);
      service.stop();
      server.drain(kLastReplies);
    });
    return kSuccess;
  }

 private:
  std::optional<std::string> config_;
  std::optional<std::string> repository_;
  std::string host_ = "127.0.0.1";
  int http_port_ = 8000;
  int grpc_port_ = 8001;
  std::optional<std::string> socket_;
  std::optional<std::string> plan_;
};

const Registration kServe("serve", "Serve models within their SLOs, and govern training jobs",
                          std::make_unique<Serve>());

}  // namespace
}  // namespace cotenant::cli
