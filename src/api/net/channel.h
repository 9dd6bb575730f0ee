#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <memory>
#include <span>

#include "api/net/peer.h"
#include "api/net/tls.h"
#include "config/server_config.h"

namespace cotenant::net {

namespace asio = boost::asio;

// A connection's bytes, plain or through TLS, and the time that its client may take over them. When
// that runs out the socket is closed, and what waits on it throws boost::system::system_error.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(asio::ip::tcp::socket socket, const ServerConfig& limits);
  ~Channel();

  // `tls` is null for none. It begins a transfer.
  asio::awaitable<void> open(SSL_CTX* tls, Duration longest_life);

  // These three say what the client is waited for from now on.
  void begin_idling();
  void stop_waiting() { deadline_ = kNever; }
  void begin_transfer();

  // Each byte earns the transfer more time.
  void count_moved(size_t bytes);

  asio::awaitable<size_t> read_some(asio::mutable_buffer room);

  // Is a transfer of its own.
  asio::awaitable<void> write(std::span<asio::const_buffer> parts);

  // Closing with data unread resets the connection, and a client that is still sending would then
  // never see its reply. So this only tells it of the end, and gives it a moment to close first.
  void stop_writing();

  // Does that, and discards what comes. It ends by throwing.
  asio::awaitable<void> linger();

  void close();

  // For any thread.
  bool has_hung_up();

  api::Peer peer() { return peer_of(socket_.native_handle()); }

  asio::any_io_executor executor() { return socket_.get_executor(); }

 private:
  struct Secured;

  void set_deadline(Time deadline) { deadline_ = std::min(deadline, end_of_life_); }
  void watch();

  asio::ip::tcp::socket socket_;
  std::unique_ptr<Secured> tls_;
  asio::steady_timer watchdog_;
  const ServerConfig& limits_;
  Time deadline_ = kNever;
  Time transfer_ends_ = kNever;
  Time end_of_life_ = kNever;
};

}  // namespace cotenant::net
