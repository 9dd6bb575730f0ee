#include "job/protocol/channel.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "util/error.h"

namespace cotenant::job {
namespace {

namespace fs = std::filesystem;

fs::path default_folder() { return fmt::format("/tmp/cotenant-{}", ::geteuid()); }

// Calls bind or connect. An address holds only 107 bytes, so a longer path is reached through a
// descriptor of its folder.
Descriptor open_socket(const fs::path& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string name = path.string();
  Descriptor folder;
  if (name.size() >= sizeof address.sun_path) {
    folder = Descriptor(::open(path.parent_path().c_str(), O_PATH | O_CLOEXEC));
    if (!folder) return {};
    name = fmt::format("/proc/self/fd/{}/{}", folder.get(), path.filename().string());
  }
  if (name.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return {};
  }
  name.copy(address.sun_path, name.size());
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (!socket || attach(socket.get(), generic, sizeof address) != 0) return {};
  return socket;
}

// The header of a packet with room for one descriptor.
struct Packet {
  Packet(char* bytes, size_t size, bool with_descriptor) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    if (!with_descriptor) return;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }

  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  iovec data;
  msghdr header{};
};

}  // namespace

fs::path default_socket_path() {
  const char* chosen = std::getenv("COTENANT_SOCKET");
  return chosen != nullptr && *chosen != '\0' ? chosen : default_folder() / "jobs.sock";
}

bool is_in_foreign_default_folder(const fs::path& path) {
  struct stat folder{};
  return path.parent_path() == default_folder() &&
         ::lstat(default_folder().c_str(), &folder) == 0 &&
         (folder.st_uid != ::geteuid() || !S_ISDIR(folder.st_mode));
}

Descriptor bind_socket(const fs::path& path) { return open_socket(path, ::bind); }

Channel Channel::connect(const fs::path& path) {
  if (is_in_foreign_default_folder(path)) {
    errno = EACCES;
    return {};
  }
  return Channel(open_socket(path, ::connect));
}

std::pair<Channel, Channel> Channel::pair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) throw_errno("socketpair");
  return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

bool Channel::send(const Message& message, int attached_fd) const {
  std::string bytes = encode(message);
  Packet packet(bytes.data(), bytes.size(), attached_fd >= 0);
  if (cmsghdr* control = CMSG_FIRSTHDR(&packet.header)) {
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(control), &attached_fd, sizeof(int));
  }
  return ::sendmsg(fd(), &packet.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

std::optional<Message> Channel::receive(Descriptor* attached) {
  if (!is_open()) return std::nullopt;
  char bytes[kLargestMessage + 1];
  Packet packet(bytes, sizeof bytes, attached != nullptr);
  ssize_t size = ::recvmsg(fd(), &packet.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A peer that closed with our message unread is reported ahead of its own last words.
  if (size < 0 && errno == ECONNRESET) {
    size = ::recvmsg(fd(), &packet.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  }
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  const cmsghdr* control = size > 0 ? CMSG_FIRSTHDR(&packet.header) : nullptr;
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int received = -1;
    std::memcpy(&received, CMSG_DATA(control), sizeof received);
    *attached = Descriptor(received);
  }
  std::optional<Message> message =
      size > 0 ? decode({bytes, static_cast<size_t>(size)}) : std::nullopt;
  if (!message) close();
  return message;
}

bool Channel::wait(int timeout_ms) const {
  pollfd watched{fd(), POLLIN, 0};
  return ::poll(&watched, 1, timeout_ms) > 0;
}

}  // namespace cotenant::job
