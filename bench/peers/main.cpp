// The load generator of ./dev bench peers, for a server on loopback.
//
//   peers http|grpc PORT LEAD_S SECONDS SEED (FILE CONNECTIONS RATE SLO_MS)...
//
// Each FILE holds one request. At a RATE of 0 every connection sends it again as soon as it is
// answered. Otherwise it is sent at Poisson times, and timed from when it was due. Nothing is
// counted during the lead. For each FILE this prints a line of JSON, and keeps a reply in
// FILE.reply.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <utility>
#include <vector>

#include "dialects.h"
#include "policy/arrivals.h"
#include "util/clock.h"
#include "util/descriptor.h"
#include "util/error.h"
#include "util/files.h"

namespace cotenant::bench {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestSilence = 30s;
// A flooded server may leave one request waiting for as long as others keep coming.
constexpr Duration kLongestOverrun = 5s;

struct Connection;

// One request, sent many times.
struct Flow {
  std::string file;
  std::string request;
  std::optional<Arrivals> arrivals;  // None in a closed loop.
  Duration slo = kNever;
  Time next_due = kNever;
  std::vector<Connection*> idle;
  std::string reply;

  // Of the requests that were due within the window.
  uint64_t requests = 0;
  uint64_t on_time = 0;
  std::vector<Duration> latencies;  // Of those that were served.
  // A served request counts by the part of its time that lay in the window, so that it does not
  // matter on which side of an edge a large batch ends.
  double served = 0;
};

struct Connection {
  Flow* flow;
  Descriptor socket;
  std::unique_ptr<Dialect> dialect;
  std::string in;
  std::string out;
  size_t sent = 0;
  Time due{0};
};

Descriptor connect_to(int port) {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw_errno("connect");
  }
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

class Generator {
 public:
  Generator(bool grpc, int port) : grpc_(grpc), port_(port) { watch(timer_, nullptr); }

  void add(const std::string& file, int connections, double rate, double slo_ms, uint64_t seed) {
    Flow& flow = flows_.emplace_back(Flow{file, try_read_file(file).value()});
    if (rate > 0) flow.arrivals = Arrivals::poisson(rate, seed + flows_.size());
    if (slo_ms > 0) flow.slo = from_ms(slo_ms);
    while (connections-- > 0) {
      Connection& made = connections_.emplace_back(Connection{
          &flow, connect_to(port_), grpc_ ? speak_grpc(flow.request) : speak_http(flow.request)});
      watch(made.socket, &made);
      flow.idle.push_back(&made);
    }
  }

  // The load goes on until the window's requests are answered, so that the last fare as the others.
  void run(Duration lead, Duration length) {
    origin_ = clock_now();
    start_ = origin_ + lead;
    end_ = start_ + length;
    for (Flow& flow : flows_)
      flow.next_due = origin_ + (flow.arrivals ? flow.arrivals->next() : 0s);
    do {
      send_what_is_due();
      wait();
    } while (clock_now() < (unanswered_ > 0 ? end_ + kLongestOverrun : end_));
    for (Flow& flow : flows_) {
      // Those that never found a free connection.
      for (; flow.arrivals && flow.next_due < end_; flow.next_due = origin_ + flow.arrivals->next())
        flow.requests += flow.next_due >= start_ ? 1 : 0;
    }
    is_draining_ = true;
    while (in_flight_ > 0) wait();
  }

  void report() {
    for (Flow& flow : flows_) {
      std::ranges::sort(flow.latencies);
      const auto ms_at = [&](size_t percent) {
        return flow.latencies.empty()
                   ? 0
                   : to_ms(flow.latencies[flow.latencies.size() * percent / 100]);
      };
      fmt::print(R"({{"requests":{},"failed":{},"on_time":{},"rate":{},"p50_ms":{},"p99_ms":{}}})"
                 "\n",
                 flow.requests, flow.requests - flow.latencies.size(), flow.on_time,
                 flow.served / to_seconds(end_ - start_), ms_at(50), ms_at(99));
      write_file(flow.file + ".reply", flow.reply);
    }
  }

 private:
  void watch(const Descriptor& descriptor, Connection* connection) {
    epoll_event event{EPOLLIN | EPOLLOUT | EPOLLET, {connection}};
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor.get(), &event);
  }

  void send_what_is_due() {
    Time wake = clock_now() < end_ ? end_ : kNever;
    for (Flow& flow : flows_) {
      while (!flow.idle.empty() && flow.next_due <= clock_now()) {
        Connection& connection = *flow.idle.back();
        flow.idle.pop_back();
        ask(connection, flow.arrivals ? flow.next_due : clock_now());
        if (flow.arrivals) flow.next_due = origin_ + flow.arrivals->next();
      }
      if (!flow.idle.empty()) wake = std::min(wake, flow.next_due);
    }
    if (wake == std::exchange(wake_, wake)) return;
    const itimerspec at{.it_value = {wake / 1s, (wake % 1s).count()}};
    ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &at, nullptr);
  }

  void ask(Connection& connection, Time due) {
    connection.due = due;
    ++in_flight_;
    unanswered_ += due < end_ ? 1 : 0;
    connection.dialect->ask(connection.out);
    flush(connection);
  }

  void wait() {
    std::array<epoll_event, 128> events;
    const int count =
        ::epoll_wait(epoll_.get(), events.data(), events.size(), kLongestSilence / 1ms);
    if (count == 0 && in_flight_ > 0) throw std::runtime_error("the server does not answer");
    for (int i = 0; i < count; ++i) {
      auto* connection = static_cast<Connection*>(events[i].data.ptr);
      if (connection == nullptr) continue;
      if ((events[i].events & EPOLLIN) != 0) receive(*connection);
      flush(*connection);
    }
  }

  static void flush(Connection& connection) {
    while (connection.sent < connection.out.size()) {
      const ssize_t sent =
          ::send(connection.socket.get(), &connection.out[connection.sent],
                 connection.out.size() - connection.sent, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0 && errno == EAGAIN) return;
      if (sent < 0) throw_errno("send");
      connection.sent += sent;
    }
    connection.out.clear();
    connection.sent = 0;
  }

  void receive(Connection& connection) {
    ssize_t count = 0;
    do {
      count = ::recv(connection.socket.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
      if (count > 0) connection.in.append(buffer_.data(), count);
    } while (count == std::ssize(buffer_));
    Flow& flow = *connection.flow;
    if (count == 0) {
      if (std::erase(flow.idle, &connection) > 0) return connection.socket.close();
      throw std::runtime_error("the server closed a connection without a reply");
    }
    const std::optional<Answer> answer = connection.dialect->hear(connection.in, connection.out);
    if (!answer) return;
    const Time now = clock_now();
    count_answer(flow, *answer, connection.due, now);
    if (!flow.arrivals && !is_draining_) return ask(connection, now);
    flow.idle.push_back(&connection);
  }

  void count_answer(Flow& flow, const Answer& answer, Time due, Time now) {
    --in_flight_;
    unanswered_ -= due < end_ ? 1 : 0;
    const bool counts = due >= start_ && due < end_;
    flow.requests += counts ? 1 : 0;
    if (!answer.served) return;
    if (flow.reply.empty()) flow.reply = answer.body;
    flow.served +=
        std::max(0.0, to_ms(std::min(now, end_) - std::max(due, start_))) / to_ms(now - due);
    if (!counts) return;
    flow.latencies.push_back(now - due);
    flow.on_time += now - due <= flow.slo ? 1 : 0;
  }

  bool grpc_;
  int port_;
  Descriptor epoll_{::epoll_create1(0)};
  Descriptor timer_{::timerfd_create(CLOCK_MONOTONIC, 0)};
  std::deque<Flow> flows_;
  std::deque<Connection> connections_;
  std::vector<char> buffer_ = std::vector<char>(256 << 10);
  Time origin_{0};
  Time start_{0};
  Time end_{0};
  Time wake_{0};
  int in_flight_ = 0;
  int unanswered_ = 0;  // Those in flight that were due before the window's end.
  bool is_draining_ = false;
};

}  // namespace
}  // namespace cotenant::bench

int main(int argc, char** argv) {
  using namespace cotenant;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 9 || words.size() % 4 != 1) {
    fmt::print(stderr, "this is run by ./dev bench peers\n");
    return 2;
  }
  try {
    raise_descriptor_limit();
    ::prctl(PR_SET_TIMERSLACK, 1000UL);
    bench::Generator generator(words[0] == "grpc", std::stoi(words[1]));
    for (size_t i = 5; i < words.size(); i += 4) {
      generator.add(words[i], std::stoi(words[i + 1]), std::stod(words[i + 2]),
                    std::stod(words[i + 3]), 100 * std::stoull(words[4]));
    }
    generator.run(from_seconds(std::stod(words[2])), from_seconds(std::stod(words[3])));
    generator.report();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
