#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

// The client's side of HTTP/1.1 and of gRPC, with one request at a time on a connection. Stock
// clients take more of a core for a request than the quickest servers do, and would be the limit.
namespace cotenant::bench {

struct Answer {
  bool served;
  std::string_view body;  // Valid until the next call.
};

// Turns bytes that were received into bytes to send. Nothing here knows about sockets.
class Dialect {
 public:
  virtual ~Dialect() = default;

  virtual void ask(std::string& out) = 0;

  // Takes from `in` what it can use, and gives the answer once that is whole.
  virtual std::optional<Answer> hear(std::string& in, std::string& out) = 0;
};

// A whole HTTP request, and a ModelInferRequest. Each must outlive the dialect.
std::unique_ptr<Dialect> speak_http(std::string_view request);
std::unique_ptr<Dialect> speak_grpc(std::string_view message);

}  // namespace cotenant::bench
