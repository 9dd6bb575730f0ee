#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/service.h"
#include "wire/infer_body.h"

// What each HTTP request means. Nothing here knows about sockets.
namespace cotenant::http {

struct Request {
  std::string method;
  std::string target;
  std::optional<size_t> json_length;
  wire::BodyBuffer body;
  Time received{0};
  std::function<bool()> is_abandoned;

  bool is_slow_to_decode() const { return json_length.value_or(body.view().size()) > (64 << 10); }
};

struct Reply {
  int status = 200;
  wire::EncodedBody body;
  const char* content_type = "application/json";
  const char* extra_header = "";  // A whole line.
};

Reply error_reply(int status, std::string_view message);

// Calls `send` exactly once: at once, or later from another thread.
void route(Service& service, const Request& request, std::function<void(Reply)> send);

}  // namespace cotenant::http
