#include "api/net/channel.h"

#include <poll.h>

#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "util/clock.h"

namespace cotenant::net {
namespace {

using asio::awaitable;
using asio::ip::tcp;

constexpr Duration kLinger = std::chrono::seconds(10);

SSL* new_connection(SSL_CTX* context) {
  SSL* connection = SSL_new(context);
  if (connection == nullptr) throw std::bad_alloc();
  return connection;
}

}  // namespace

struct Channel::Secured {
  Secured(tcp::socket& socket, SSL_CTX* context) : stream(socket, new_connection(context)) {}

  asio::ssl::stream<tcp::socket&> stream;
};

Channel::Channel(tcp::socket socket, const ServerConfig& limits)
    : socket_(std::move(socket)), watchdog_(socket_.get_executor()), limits_(limits) {}

Channel::~Channel() = default;

awaitable<void> Channel::open(SSL_CTX* tls, Duration longest_life) {
  end_of_life_ = clock_now() + longest_life;
  begin_transfer();
  watch();
  socket_.set_option(tcp::no_delay(true));
  if (tls == nullptr) co_return;
  tls_ = std::make_unique<Secured>(socket_, tls);
  co_await tls_->stream.async_handshake(asio::ssl::stream_base::server, asio::use_awaitable);
}

void Channel::begin_idling() { set_deadline(clock_now() + limits_.idle_timeout); }

void Channel::begin_transfer() {
  transfer_ends_ = clock_now() + limits_.transfer_timeout;
  count_moved(0);
}

void Channel::count_moved(size_t bytes) {
  const double earned = static_cast<double>(bytes) / static_cast<double>(limits_.min_rate);
  transfer_ends_ = std::min(kNever, transfer_ends_ + from_seconds(earned));
  set_deadline(std::min(transfer_ends_, clock_now() + limits_.idle_timeout));
}

awaitable<size_t> Channel::read_some(asio::mutable_buffer room) {
  return tls_ ? tls_->stream.async_read_some(room, asio::use_awaitable)
              : socket_.async_read_some(room, asio::use_awaitable);
}

awaitable<void> Channel::write(std::span<asio::const_buffer> parts) {
  begin_transfer();
  while (!parts.empty()) {
    auto writing = tls_ ? tls_->stream.async_write_some(parts, asio::use_awaitable)
                        : socket_.async_write_some(parts, asio::use_awaitable);
    size_t sent = co_await std::move(writing);
    count_moved(sent);
    for (; !parts.empty() && sent >= parts[0].size(); parts = parts.subspan(1)) {
      sent -= parts[0].size();
    }
    if (!parts.empty()) parts[0] += sent;
  }
}

void Channel::stop_writing() {
  boost::system::error_code ignored;
  std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
  set_deadline(clock_now() + kLinger);
}

awaitable<void> Channel::linger() {
  stop_writing();
  std::vector<char> ignored(size_t{1} << 16);
  while (true) co_await socket_.async_read_some(asio::buffer(ignored), asio::use_awaitable);
}

void Channel::close() {
  boost::system::error_code ignored;
  std::ignore = socket_.close(ignored);
}

bool Channel::has_hung_up() {
  pollfd hung_up{socket_.native_handle(), POLLRDHUP, 0};
  return ::poll(&hung_up, 1, 0) > 0;
}

// The timer is set again only when it fires, which keeps it off the path of each request.
void Channel::watch() {
  watchdog_.expires_after(
      std::min({deadline_ - clock_now(), limits_.idle_timeout, limits_.transfer_timeout, kLinger}));
  watchdog_.async_wait([weak = weak_from_this()](boost::system::error_code cancelled) {
    const std::shared_ptr<Channel> self = weak.lock();
    if (cancelled || !self) return;
    clock_now() < self->deadline_ ? self->watch() : self->close();
  });
}

}  // namespace cotenant::net
