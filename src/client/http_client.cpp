#include "client/http_client.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>

#include "util/clock.h"
#include "util/error.h"
#include "util/scheduling.h"

namespace cotenant::client {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::awaitable;
using asio::ip::tcp;

constexpr Duration kFetchTimeout = std::chrono::seconds(30);
constexpr size_t kReadAtOnce = 64 << 10;
// Past this many, shots wait for a connection, and are still timed from when they were due.
constexpr int kMostConnections = 4096;

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

class OpenLoop {
 public:
  using Answered = std::function<void(const Shot&, const Response&)>;

  OpenLoop(const Target& target, Duration timeout, const Answered& answered)
      : timeout_(timeout), answered_(answered) {
    boost::system::error_code error;
    addresses_ = tcp::resolver(context_).resolve(target.host(), target.port(), error);
    if (error) {
      throw std::runtime_error(fmt::format("cannot find {}: {}", target.host(), error.message()));
    }
  }

  void run(const std::function<std::optional<Shot>()>& next) {
    asio::co_spawn(context_, release_shots(next), rethrow);
    // The generator's own wait for a core would be counted as the server's.
    for (PromptWhileLight promptness; context_.run_one() > 0;) promptness.review();
  }

 private:
  struct Connection {
    beast::tcp_stream stream;
    beast::flat_buffer buffer;
  };

  awaitable<void> release_shots(const std::function<std::optional<Shot>()>& next) {
    asio::steady_timer timer(context_);
    while (const std::optional<Shot> shot = next()) {
      timer.expires_at(to_time_point(shot->due));
      co_await timer.async_wait();
      due_.push_back(*shot);
      if (working_ == kMostConnections) continue;
      ++working_;
      asio::co_spawn(context_, work(), rethrow);
    }
  }

  awaitable<void> work() {
    std::unique_ptr<Connection> connection;
    if (!idle_.empty()) {
      connection = std::move(idle_.back());
      idle_.pop_back();
    }
    while (!due_.empty()) {
      const Shot shot = due_.front();
      due_.pop_front();
      // A server may close a connection that lay idle, which is no failure of this request.
      const bool reused = connection != nullptr;
      Response response = co_await exchange(connection, shot);
      if (response.status == 0 && reused) response = co_await exchange(connection, shot);
      answered_(shot, response);
    }
    if (connection) idle_.push_back(std::move(connection));
    --working_;
  }

  awaitable<Response> exchange(std::unique_ptr<Connection>& connection, const Shot& shot) {
    const Time give_up = shot.due + timeout_;
    if (clock_now() >= give_up) co_return Response{0, "timed out"};
    try {
      const bool is_new = connection == nullptr;
      if (is_new) connection = std::make_unique<Connection>(beast::tcp_stream(context_));
      beast::tcp_stream& stream = connection->stream;
      stream.expires_at(to_time_point(give_up));
      if (is_new) {
        co_await stream.async_connect(addresses_, asio::use_awaitable);
        stream.socket().set_option(tcp::no_delay(true));
        connection->buffer.reserve(kReadAtOnce);
      }
      const auto all_at_once = [](const boost::system::error_code& error, size_t /*sent*/) {
        return error ? 0 : size_t{1} << 24;
      };
      co_await asio::async_write(stream, asio::buffer(*shot.request), all_at_once,
                                 asio::use_awaitable);
      beast::http::response_parser<beast::http::string_body> parser;
      parser.body_limit(boost::none);
      co_await beast::http::async_read(stream, connection->buffer, parser, asio::use_awaitable);
      if (!parser.keep_alive()) connection.reset();
      co_return Response{static_cast<int>(parser.get().result_int()),
                         std::move(parser.get().body())};
    } catch (const boost::system::system_error& error) {
      connection.reset();
      co_return Response{
          0, error.code() == beast::error::timeout ? "timed out" : error.code().message()};
    }
  }

  asio::io_context context_{1};
  tcp::resolver::results_type addresses_;
  Duration timeout_;
  const Answered& answered_;
  std::deque<Shot> due_;
  std::vector<std::unique_ptr<Connection>> idle_;
  int working_ = 0;
};

}  // namespace

void send_open_loop(const Target& target, Duration timeout,
                    const std::function<std::optional<Shot>()>& next,
                    const std::function<void(const Shot&, const Response&)>& answered) {
  OpenLoop(target, timeout, answered).run(next);
}

Response fetch(const Target& target, const std::string& request) {
  std::optional<Shot> only = Shot{clock_now(), &request, 0};
  Response response;
  send_open_loop(
      target, kFetchTimeout, [&] { return std::exchange(only, std::nullopt); },
      [&](const Shot& /*shot*/, const Response& got) { response = got; });
  if (response.status == 0) {
    throw std::runtime_error(fmt::format("no answer from {}: {}", target.url(), response.body));
  }
  return response;
}

}  // namespace cotenant::client
