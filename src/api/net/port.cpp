#include "api/net/port.h"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <thread>

#include "util/post_batch.h"
#include "util/scheduling.h"

namespace cotenant::net {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using namespace std::chrono_literals;

constexpr int kCoresForEachLoop = 8;
constexpr int kUsualDescriptors = 4095;

class AsioLoop : public Loop, PostBatch::Target {
 public:
  asio::io_context& context() { return context_; }

  void post(Work work) override { PostBatch::post(*this, std::move(work)); }

  void post_after(Duration delay, Work work) override {
    const auto timer = std::make_shared<asio::steady_timer>(context_, delay);
    timer->async_wait([timer, work = std::move(work)](boost::system::error_code) { work(); });
  }

 private:
  void post_now(Work work) override { asio::post(context_, std::move(work)); }

  asio::io_context context_{1};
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

struct Port::State {
  asio::awaitable<void> accept_all(Accept accept) {
    asio::steady_timer pause(loops.front().context());
    for (size_t turn = 0;; ++turn) {
      AsioLoop& loop = loops[turn % loops.size()];
      tcp::socket socket(loop.context());
      const auto [error] = co_await acceptor->async_accept(socket, asio::as_tuple);
      if (error) {
        // Descriptors have run out, most likely, and only a closing connection can mend that.
        pause.expires_after(10ms);
        co_await pause.async_wait();
      } else {
        accept(std::move(socket), loop);
      }
    }
  }

  std::deque<AsioLoop> loops;
  std::optional<tcp::acceptor> acceptor;
  std::vector<std::jthread> threads;
};

Port::Port(const Descriptor& listener, const char* thread_name, size_t loops, Accept accept)
    : state_(std::make_unique<State>()) {
  // The kernel grows a threaded process's table of descriptors slowly, 10 ms or more each time that
  // it doubles. That is done now, and not within the first burst of connections.
  Descriptor(::fcntl(listener.get(), F_DUPFD_CLOEXEC, kUsualDescriptors)).close();
  while (state_->loops.size() < loops) state_->loops.emplace_back();
  asio::io_context& first = state_->loops.front().context();
  state_->acceptor.emplace(first, protocol_of(listener),
                           ::fcntl(listener.get(), F_DUPFD_CLOEXEC, 0));
  asio::co_spawn(first, state_->accept_all(std::move(accept)), asio::detached);
  for (AsioLoop& loop : state_->loops) {
    state_->threads.emplace_back(run, std::ref(loop.context()), thread_name);
  }
}

Port::~Port() {
  for (AsioLoop& loop : state_->loops) loop.context().stop();
  state_->threads.clear();
  state_->acceptor.reset();
  // The first loop's accept holds a socket of a later one, so they go in this order.
  while (!state_->loops.empty()) state_->loops.pop_front();
}

size_t Port::loops_for_inference() { return 1 + allowed_cores().size() / kCoresForEachLoop; }

}  // namespace cotenant::net
