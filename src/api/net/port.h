#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <memory>

#include "api/net/loop.h"
#include "util/descriptor.h"

namespace cotenant::net {

// Accepts a listening socket's connections, and has the threads that they live on. Those never run
// a model. Its end destroys whatever still waits on them.
class Port {
 public:
  // The socket's executor runs on `loop`. This call may not.
  using Accept = std::function<void(boost::asio::ip::tcp::socket socket, Loop& loop)>;

  Port(const Descriptor& listener, const char* thread_name, size_t loops, Accept accept);
  ~Port();

  // How many loops keep up with this machine's cores.
  static size_t loops_for_inference();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cotenant::net
