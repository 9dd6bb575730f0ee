#pragma once

#include <filesystem>
#include <optional>

#include "job/protocol/message.h"
#include "util/descriptor.h"

namespace cotenant::job {

// $COTENANT_SOCKET, or else one in a folder of /tmp that belongs to this user. It does not depend
// on how the user logged in, so that every terminal and service finds the same one.
std::filesystem::path default_socket_path();

// Whether the path is in that folder and the folder is someone else's, who could pose as the
// server.
bool is_in_foreign_default_folder(const std::filesystem::path& path);

// A packet socket bound to the path, which may be of any length. Empty, with errno set, on failure.
Descriptor bind_socket(const std::filesystem::path& path);

// One end of a connection. Neither sending nor receiving ever blocks.
class Channel {
 public:
  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // Closed, with errno set, on failure.
  static Channel connect(const std::filesystem::path& path);

  // Two ends, for a process and its child.
  static std::pair<Channel, Channel> pair();

  bool is_open() const { return static_cast<bool>(socket_); }
  int fd() const { return socket_.get(); }
  void close() { socket_.close(); }

  bool send(const Message& message, int attached_fd = -1) const;

  // The next message, if one is there. The channel closes when its peer has, or sends nonsense.
  std::optional<Message> receive(Descriptor* attached = nullptr);

  // Whether there is something to receive within the time. A negative one is for ever.
  bool wait(int timeout_ms) const;

 private:
  Descriptor socket_;
};

}  // namespace cotenant::job
