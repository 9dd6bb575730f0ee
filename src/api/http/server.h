#pragma once

#include <memory>
#include <string>

#include "server/service.h"

namespace cotenant::http {

// Serves the routes over HTTP/1.1, on threads that never run a model.
class Server {
 public:
  // Port 0 takes any free one. Throws if it cannot listen.
  Server(Service& service, const std::string& host, int port);

  // The service must have stopped, so that it holds no request of this server's.
  ~Server();

  std::string url() const;

  // Waits until every request that has begun is answered, or until the time is up.
  void drain(Duration timeout) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cotenant::http
