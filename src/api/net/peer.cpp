#include "api/net/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <optional>

#include "util/descriptor.h"

namespace cotenant::net {
namespace {

using api::Peer;

// One end of a connection, in network byte order. An IPv4-mapped address is held as IPv4.
struct Address {
  uint8_t family = AF_INET;
  uint16_t port = 0;
  std::array<uint32_t, 4> host{};
  uint32_t interface = 0;  // Of a link-local address.

  bool is_loopback() const {
    if (family == AF_INET) return ntohl(host[0]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return host == std::array<uint32_t, 4>{0, 0, 0, htonl(1)};
  }
};

// `get` is getsockname or getpeername.
std::optional<Address> address_of(int socket, int (*get)(int, sockaddr*, socklen_t*)) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6{};
  } found;
  socklen_t size = sizeof found;
  if (get(socket, &found.any, &size) != 0) return std::nullopt;
  if (found.any.sa_family == AF_INET) {
    return Address{AF_INET, found.v4.sin_port, {found.v4.sin_addr.s_addr}};
  }
  Address address{AF_INET6, found.v6.sin6_port, {}, found.v6.sin6_scope_id};
  std::memcpy(address.host.data(), &found.v6.sin6_addr, sizeof address.host);
  if (!IN6_IS_ADDR_V4MAPPED(&found.v6.sin6_addr)) return address;
  return Address{AF_INET, address.port, {address.host[3]}};
}

// The socket of this network namespace that is connected from `from` to `to`; see sock_diag(7).
std::optional<inet_diag_msg> find_socket(const Address& from, const Address& to) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = from.family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = from.port;
  id.idiag_dport = to.port;
  id.idiag_if = from.interface;
  std::memcpy(id.idiag_src, from.host.data(), sizeof id.idiag_src);
  std::memcpy(id.idiag_dst, to.host.data(), sizeof id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  // The kernel has answered by the time that the request is sent.
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool found = kernel && ::send(kernel.get(), &request, sizeof request, 0) > 0 &&
                     ::recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply &&
                     reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  // Where no connection matches, the kernel gives a listener on that port.
  if (!found || reply.body.idiag_state == TCP_LISTEN) return std::nullopt;
  return reply.body;
}

}  // namespace

bool is_exposed(int socket) {
  const std::optional<Address> own = address_of(socket, ::getsockname);
  return !own || !own->is_loopback();
}

Peer peer_of(int socket) {
  const std::optional<Address> own = address_of(socket, ::getsockname);
  const std::optional<Address> other = address_of(socket, ::getpeername);
  if (!own || !other) return Peer::kOtherUser;
  const std::optional<inet_diag_msg> found = find_socket(*other, *own);
  if (!found) {
    return other->is_loopback() || other->host == own->host ? Peer::kOtherUser : Peer::kRemote;
  }
  // A socket that its process has closed has no inode, and shows root as its user. After a reset,
  // the same ports may belong to a new connection of somebody else's.
  const bool is_open = found->idiag_inode != 0 && address_of(socket, ::getpeername);
  const bool is_trusted = found->idiag_uid == 0 || found->idiag_uid == ::geteuid();
  return is_open && is_trusted ? Peer::kOwner : Peer::kOtherUser;
}

}  // namespace cotenant::net
