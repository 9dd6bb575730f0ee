#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "config/config.h"
#include "job/protocol/channel.h"

namespace cotenant {

class SocketInUse : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The socket that `run` and `jobs` connect to. It admits its owner, root, and the configured group.
class JobSocket {
 public:
  // Replaces a socket that a dead server left. Throws SocketInUse if a live one has it.
  JobSocket(std::filesystem::path path, const TrainingConfig& config);
  ~JobSocket();
  JobSocket(const JobSocket&) = delete;
  JobSocket& operator=(const JobSocket&) = delete;

  struct Peer {
    job::Channel channel;
    uid_t user;
    pid_t pid;
    bool manages_all;  // Others manage only their own jobs.
  };

  // The next connection that is waiting and admitted. Who it is comes from the kernel.
  std::optional<Peer> accept() const;

  int fd() const { return socket_.get(); }

 private:
  void make_folder() const;
  bool is_in_group(int connection, gid_t primary) const;

  std::filesystem::path path_;
  std::optional<gid_t> group_;
  Descriptor lock_;
  Descriptor socket_;
};

}  // namespace cotenant
