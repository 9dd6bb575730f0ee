#include "api/http/server.h"

#include <poll.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>
#include <thread>

#include "api/http/tls.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/scheduling.h"
#include "util/text.h"

namespace cotenant::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::awaitable;
using asio::ip::tcp;
using beast::http::field;
using namespace std::chrono_literals;
using Parser = beast::http::request_parser<beast::http::string_body>;

constexpr size_t kLargestHeader = 64 << 10;
// What of a body comes with its header is copied once more than the rest, so this is small.
constexpr size_t kReadAtOnce = 4 << 10;
constexpr int kCoresForEachThread = 8;
constexpr int kUsualDescriptors = 4095;
constexpr Duration kLinger = 10s;
// So many connections over the limit are let in for a moment: to be told so, or to probe.
constexpr int kSurplusConnections = 256;
constexpr Duration kSurplusWait = 2s;

// What a port's connections share.
struct Port {
  api::Protocol& protocol;
  Routes routes;
  std::optional<asio::ssl::context> tls;
  std::atomic<int> connections = 0;
};

// A request that is not read to its end. It is answered, and its connection closed.
struct Unread {
  Reply reply;
};

// A connection's bytes, plain or through TLS, and the time that its client may take over them.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(tcp::socket socket, const ServerConfig& limits)
      : socket_(std::move(socket)), watchdog_(socket_.get_executor()), limits_(limits) {}

  awaitable<void> open(asio::ssl::context* tls, Duration longest_life) {
    end_of_life_ = clock_now() + longest_life;
    begin_transfer();
    watch();
    socket_.set_option(tcp::no_delay(true));
    if (tls == nullptr) co_return;
    tls_ = std::make_unique<asio::ssl::stream<tcp::socket&>>(socket_, *tls);
    co_await tls_->async_handshake(asio::ssl::stream_base::server, asio::use_awaitable);
  }

  // These three say what the client is waited for from now on.
  void begin_idling() { set_deadline(clock_now() + limits_.idle_timeout); }
  void stop_waiting() { deadline_ = kNever; }
  void begin_transfer() {
    transfer_ends_ = clock_now() + limits_.transfer_timeout;
    count_moved(0);
  }

  void count_moved(size_t bytes) {
    const double earned = static_cast<double>(bytes) / static_cast<double>(limits_.min_rate);
    transfer_ends_ = std::min(kNever, transfer_ends_ + from_seconds(earned));
    set_deadline(std::min(transfer_ends_, clock_now() + limits_.idle_timeout));
  }

  awaitable<size_t> read_some(asio::mutable_buffer room) {
    return tls_ ? tls_->async_read_some(room, asio::use_awaitable)
                : socket_.async_read_some(room, asio::use_awaitable);
  }

  awaitable<void> write(std::span<asio::const_buffer> parts) {
    begin_transfer();
    while (!parts.empty()) {
      auto writing = tls_ ? tls_->async_write_some(parts, asio::use_awaitable)
                          : socket_.async_write_some(parts, asio::use_awaitable);
      size_t sent = co_await std::move(writing);
      count_moved(sent);
      for (; !parts.empty() && sent >= parts[0].size(); parts = parts.subspan(1)) {
        sent -= parts[0].size();
      }
      if (!parts.empty()) parts[0] += sent;
    }
  }

  // Closing with data unread resets the connection, and a client that is still sending would then
  // never see its reply. This ends by throwing.
  awaitable<void> linger() {
    socket_.shutdown(tcp::socket::shutdown_send);
    set_deadline(clock_now() + kLinger);
    std::vector<char> ignored(size_t{1} << 16);
    while (true) co_await socket_.async_read_some(asio::buffer(ignored), asio::use_awaitable);
  }

  // For any thread.
  bool has_hung_up() {
    pollfd hung_up{socket_.native_handle(), POLLRDHUP, 0};
    return ::poll(&hung_up, 1, 0) > 0;
  }

  asio::any_io_executor executor() { return socket_.get_executor(); }

 private:
  void set_deadline(Time deadline) { deadline_ = std::min(deadline, end_of_life_); }

  // The timer is set again only when it fires, which keeps it off the path of each request.
  void watch() {
    watchdog_.expires_after(std::min(
        {deadline_ - clock_now(), limits_.idle_timeout, limits_.transfer_timeout, kLinger}));
    watchdog_.async_wait([weak = weak_from_this()](boost::system::error_code cancelled) {
      const std::shared_ptr<Channel> self = weak.lock();
      if (cancelled || !self) return;
      if (clock_now() < self->deadline_) return self->watch();
      boost::system::error_code ignored;
      std::ignore = self->socket_.close(ignored);
    });
  }

  tcp::socket socket_;
  std::unique_ptr<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer watchdog_;
  const ServerConfig& limits_;
  Time deadline_ = kNever;
  Time transfer_ends_ = kNever;
  Time end_of_life_ = kNever;
};

std::string head_of(const Reply& reply, size_t length, wire::Coding coding, bool keep_alive) {
  const bool binary = !reply.body.binary.empty();
  fmt::memory_buffer head;
  const auto end = fmt::appender(head);
  fmt::format_to(
      end, "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n{}",
      reply.status,
      std::string_view(beast::http::obsolete_reason(beast::http::int_to_status(reply.status))),
      binary ? "application/octet-stream" : reply.content_type, length,
      keep_alive ? "keep-alive" : "close", reply.extra_header);
  if (binary) fmt::format_to(end, "{}: {}\r\n", wire::kJsonLengthHeader, reply.body.json.size());
  if (coding != wire::Coding::kIdentity) {
    fmt::format_to(end, "Content-Encoding: {}\r\n", name_of(coding));
  }
  head.append(std::string_view("\r\n"));
  return fmt::to_string(head);
}

// Nothing if there is no memory for it, and then the body goes as it is.
std::optional<std::string> compressed(const wire::EncodedBody& body, wire::Coding coding) {
  try {
    std::vector<std::string_view> parts = {body.json};
    for (const Tensor& tensor : body.binary) parts.push_back(tensor.data);
    return wire::compress(parts, coding);
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  }
}

class Connection {
 public:
  Connection(tcp::socket socket, Port& port, asio::io_context& worker)
      : port_(port),
        limits_(port.protocol.limits()),
        worker_(worker),
        channel_(std::make_shared<Channel>(std::move(socket), limits_)),
        is_surplus_(++port.connections > limits_.max_connections) {}
  ~Connection() { --port_.connections; }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  static awaitable<void> serve(std::unique_ptr<Connection> self) {
    try {
      std::optional<asio::ssl::context>& tls = self->port_.tls;
      co_await self->channel_->open(tls ? &*tls : nullptr,
                                    self->is_surplus_ ? kSurplusWait : kNever);
      while (co_await self->exchange()) {
      }
    } catch (const boost::system::system_error&) {
      co_return;  // The client has gone, or was too slow.
    } catch (const std::exception& error) {
      log::error("a connection failed: {}", error.what());
    }
  }

 private:
  // Returns whether the connection stays open.
  awaitable<bool> exchange() {
    if (buffer_.size() == 0) {
      channel_->begin_idling();
      buffer_.commit(co_await channel_->read_some(buffer_.prepare(kReadAtOnce)));
    }
    channel_->begin_transfer();
    Parser parser;
    parser.header_limit(kLargestHeader);
    parser.body_limit(limits_.max_body);
    api::Protocol::Hold hold;
    Request request;
    std::optional<Reply> refusal;
    try {
      while (!parse(parser) || !parser.is_header_done()) co_await read_more();
      hold = port_.protocol.hold();
      read_header(parser, request);
      if (!parser.is_done()) co_await read_body(parser, request);
    } catch (Unread& unread) {
      refusal = std::move(unread.reply);
    }
    const bool head_only = request.method == "HEAD";
    if (refusal) {
      co_await write(*refusal, wire::Coding::kIdentity, false, head_only);
      hold.reset();
      co_await channel_->linger();
    }
    request.received = clock_now();
    channel_->stop_waiting();
    const Reply reply = co_await answer(request);
    const bool keep_alive = parser.keep_alive() && !is_surplus_;
    const wire::Coding coding = reply.may_compress
                                    ? wire::preferred_coding(parser.get()[field::accept_encoding])
                                    : wire::Coding::kIdentity;
    co_await write(reply, coding, keep_alive, head_only);
    co_return keep_alive;
  }

  awaitable<void> read_more() {
    const size_t count = co_await channel_->read_some(buffer_.prepare(kReadAtOnce));
    buffer_.commit(count);
    channel_->count_moved(count);
  }

  // Gives the parser what has been read. Returns false if it needs more.
  bool parse(Parser& parser) {
    using beast::http::error;
    if (buffer_.size() == 0) return false;
    boost::system::error_code code;
    buffer_.consume(parser.put(buffer_.data(), code));
    if (!code) return true;
    if (code == error::need_more && buffer_.size() <= kLargestHeader) return false;
    if (code == error::body_limit) throw Unread{too_large(limits_)};
    if (code == error::header_limit || code == error::need_more) {
      throw Unread{error_reply(431, "the headers are over 64 KiB")};
    }
    throw Unread{error_reply(400, "this is not valid HTTP: " + code.message())};
  }

  void read_header(const Parser& parser, Request& request) const {
    const auto& header = parser.get();
    request.method = header.method_string();
    request.set_target(header.target());
    if (!request.is_probe() || !parser.is_done()) admit(header[field::authorization]);
    request.forwarded = header.contains(kForwardedHeader);
    request.from_web_page = header.contains(field::origin);
    if (const auto length = header.find(wire::kJsonLengthHeader); length != header.end()) {
      const std::optional<int64_t> value = parse_integer(length->value());
      if (!value || *value < 0) {
        throw Unread{error_reply(
            400, fmt::format("{}: expected a count of bytes", wire::kJsonLengthHeader))};
      }
      request.json_length = *value;
    }
    const std::string_view encoding = header[field::content_encoding];
    const std::optional<wire::Coding> coding = wire::parse_coding(encoding);
    if (!coding) {
      throw Unread{error_reply(
          415, fmt::format("Content-Encoding: this server takes gzip and deflate, and not '{:.40}'",
                           encoding))};
    }
    request.is_compressed = *coding != wire::Coding::kIdentity && !parser.is_done();
  }

  void admit(std::string_view authorization) const {
    if (is_surplus_) {
      throw Unread{error_reply(
          503, fmt::format("the server has the {} connections that server.max_connections allows",
                           limits_.max_connections))};
    }
    if (port_.routes == Routes::kAll && !port_.protocol.access().admits(authorization)) {
      throw Unread{error_reply(401, api::kNeedsToken)};
    }
  }

  awaitable<void> read_body(Parser& parser, Request& request) {
    if (port_.routes == Routes::kMetricsOnly) {
      throw Unread{error_reply(404, "this port has only GET /metrics")};
    }
    if (beast::iequals(parser.get()[field::expect], "100-continue")) {
      asio::const_buffer go_on = asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n"));
      co_await channel_->write({&go_on, 1});
    }
    if (parser.chunked()) {
      while (!parser.is_done()) {
        if (!parse(parser)) co_await read_more();
      }
      request.body = wire::BodyBuffer::holding(std::exchange(parser.get().body(), {}),
                                               request.json_length.value_or(0));
      co_return;
    }
    // Straight from the socket into the memory that the engine will read.
    const size_t size = parser.content_length().value_or(0);
    request.body = {size, request.json_length.value_or(0)};
    asio::mutable_buffer rest(request.body.data(), size);
    const size_t already_read = asio::buffer_copy(rest, buffer_.data());
    buffer_.consume(already_read);
    try {
      for (rest += already_read; rest.size() > 0;) {
        const size_t count = co_await channel_->read_some(rest);
        channel_->count_moved(count);
        rest += count;
      }
    } catch (const boost::system::system_error&) {
      throw Unread{error_reply(400, "Content-Length: the body ends before that many bytes")};
    }
  }

  // Waits for the one call of the function that `start` is given, which may come from any thread.
  template <typename Result, typename Start>
  awaitable<Result> wait_for(Start start) {
    return asio::async_initiate<void(Result)>(
        [start = std::move(start), executor = channel_->executor()](auto handler) {
          const auto waiting = std::make_shared<decltype(handler)>(std::move(handler));
          start([waiting, executor](Result result) {
            asio::post(executor, [waiting, given = std::move(result)]() mutable {
              (*waiting)(std::move(given));
            });
          });
        },
        asio::use_awaitable);
  }

  awaitable<Reply> answer(Request& request) {
    request.is_abandoned = [this] { return channel_->has_hung_up(); };
    return wait_for<Reply>([this, &request](const Send& send) {
      if (!request.is_slow_to_decode()) return route(port_.protocol, port_.routes, request, send);
      asio::post(worker_,
                 [this, &request, send] { route(port_.protocol, port_.routes, request, send); });
    });
  }

  awaitable<std::optional<std::string>> compress(const Reply& reply, wire::Coding coding) {
    return wait_for<std::optional<std::string>>([this, &reply, coding](const auto& done) {
      size_t bytes = reply.body.json.size();
      for (const Tensor& tensor : reply.body.binary) bytes += tensor.data.size();
      if (bytes <= kQuickBytes / 8) return done(compressed(reply.body, coding));
      asio::post(worker_, [&reply, coding, done] { done(compressed(reply.body, coding)); });
    });
  }

  awaitable<void> write(const Reply& reply, wire::Coding coding, bool keep_alive, bool head_only) {
    std::optional<std::string> packed;
    if (coding != wire::Coding::kIdentity) packed = co_await compress(reply, coding);
    std::vector<asio::const_buffer> parts;
    parts.reserve(2 + reply.body.binary.size());
    parts.resize(2);
    parts[1] = asio::buffer(packed ? std::as_const(*packed) : reply.body.json);
    for (const Tensor& tensor : reply.body.binary) {
      if (!packed && !tensor.data.empty()) parts.push_back(asio::buffer(tensor.data));
    }
    const std::string head = head_of(reply, asio::buffer_size(parts),
                                     packed ? coding : wire::Coding::kIdentity, keep_alive);
    parts[0] = asio::buffer(head);
    if (head_only) parts.resize(1);
    co_await channel_->write(parts);
  }

  Port& port_;
  const ServerConfig& limits_;
  asio::io_context& worker_;
  std::shared_ptr<Channel> channel_;
  bool is_surplus_;
  beast::flat_buffer buffer_;
};

void run(asio::io_context& context, const char* name) {
  name_thread(name);
  const auto keep_running = asio::make_work_guard(context);
  for (PromptWhileLight promptness; context.run_one() > 0;) promptness.review();
}

tcp protocol_of(const Descriptor& socket) {
  int family = AF_INET;
  socklen_t size = sizeof family;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &family, &size);
  return family == AF_INET6 ? tcp::v6() : tcp::v4();
}

}  // namespace

struct Server::State {
  State(api::Protocol& protocol, Routes routes) : port{protocol, routes} {}

  awaitable<void> accept() {
    asio::steady_timer pause(contexts.front());
    const int most = port.protocol.limits().max_connections + kSurplusConnections;
    for (size_t turn = 0;; ++turn) {
      asio::io_context& context = contexts[turn % contexts.size()];
      tcp::socket socket(context);
      const auto [error] = co_await acceptor->async_accept(socket, asio::as_tuple);
      if (error) {
        // Descriptors have run out, most likely, and only a closing connection can mend that.
        pause.expires_after(10ms);
        co_await pause.async_wait();
      } else if (port.connections < most) {
        auto connection = std::make_unique<Connection>(std::move(socket), port, *worker);
        asio::co_spawn(context, Connection::serve(std::move(connection)), asio::detached);
      }
    }
  }

  Port port;
  std::deque<asio::io_context> contexts;
  std::optional<asio::io_context> worker{std::in_place};  // For large JSON, and for zlib.
  std::optional<tcp::acceptor> acceptor;
  std::vector<std::jthread> threads;
};

Server::Server(api::Protocol& protocol, Routes routes, Descriptor listener)
    : state_(std::make_unique<State>(protocol, routes)) {
  // The kernel grows a threaded process's table of descriptors slowly, 10 ms or more each time that
  // it doubles. That is done now, and not within the first burst of connections.
  Descriptor(::fcntl(listener.get(), F_DUPFD_CLOEXEC, kUsualDescriptors)).close();
  const bool serves_all = routes == Routes::kAll;
  if (serves_all && protocol.access().tls) {
    state_->port.tls.emplace(make_tls_context(*protocol.access().tls));
  }
  const size_t count = serves_all ? 1 + allowed_cores().size() / kCoresForEachThread : 1;
  while (state_->contexts.size() < count) state_->contexts.emplace_back(1);
  asio::io_context& first = state_->contexts.front();
  state_->acceptor.emplace(first, protocol_of(listener),
                           ::fcntl(listener.get(), F_DUPFD_CLOEXEC, 0));
  asio::co_spawn(first, state_->accept(), asio::detached);
  for (asio::io_context& context : state_->contexts) {
    state_->threads.emplace_back(run, std::ref(context), serves_all ? "http" : "metrics");
    state_->threads.emplace_back(run, std::ref(*state_->worker), "json");
  }
}

Server::~Server() {
  for (asio::io_context& context : state_->contexts) context.stop();
  state_->worker->stop();
  state_->threads.clear();
  state_->worker.reset();
  state_->acceptor.reset();
  // The first context's accept loop holds a socket of a later one, so they go in this order.
  while (!state_->contexts.empty()) state_->contexts.pop_front();
}

}  // namespace cotenant::http
