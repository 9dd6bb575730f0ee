#pragma once

#include <memory>
#include <optional>

#include "job/protocol/channel.h"
#include "job/protocol/page.h"
#include "job/run/options.h"

namespace cotenant::job {

struct Eviction {
  int signal;
  Duration grace;
  std::string reason;
};

// A job's connection to its server, through restarts of that server.
class ServerLink {
 public:
  explicit ServerLink(RunOptions options) : options_(std::move(options)) {}

  // Connects if it can, and takes what the server has sent. Call it when fd() is readable, and a
  // few times a second. Before the job is first admitted, a refusal is thrown.
  void poll();

  int fd() const { return channel_.fd(); }
  void close() { channel_.close(); }
  void send(const Message& message) const { channel_.send(message); }

  // Null until the job is admitted, and while the server is away.
  const std::shared_ptr<const PageReader>& page() const { return page_; }
  bool os_priority() const { return os_priority_; }
  std::optional<Eviction> take_eviction() { return std::exchange(eviction_, std::nullopt); }

 private:
  void connect();
  void handle(const Message& message, const Descriptor& attached);
  void tell(const std::string& news);

  RunOptions options_;
  Channel channel_;
  std::shared_ptr<const PageReader> page_;
  bool os_priority_ = false;
  bool ever_admitted_ = false;
  std::optional<Eviction> eviction_;
  std::string last_news_;
};

}  // namespace cotenant::job
