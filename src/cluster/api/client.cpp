#include "cluster/api/client.h"

#include <ctime>

#include "cluster/api/loops.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/text.h"

namespace cotenant::cluster {
namespace {

std::string request_text(const Credentials& credentials, std::string_view method,
                         const std::string& path, const Json& body) {
  std::string request = fmt::format(
      "{} {}{} HTTP/1.1\r\nHost: {}\r\nUser-Agent: cotenant\r\nAccept: application/json\r\n",
      method, credentials.prefix, path, credentials.host_and_port());
  if (!credentials.token.empty()) {
    request += fmt::format("Authorization: Bearer {}\r\n", printable(credentials.token.read()));
  }
  if (body.is_null()) return request + "\r\n";
  const std::string text = json_text(body);
  return fmt::format("{}Content-Type: application/{}json\r\nContent-Length: {}\r\n\r\n{}", request,
                     method == "PATCH" ? "merge-patch+" : "", text.size(), text);
}

ApiError refusal(const Reply& reply) {
  std::string message = text_at(Json::parse(reply.body, nullptr, false), "/message");
  if (message.empty()) message = trim(reply.body.substr(0, 200));
  return {reply.status, fmt::format("the API server says {}: {}", reply.status, message),
          reply.retry_after.value_or(Duration::zero())};
}

}  // namespace

Client::Client(const Credentials& credentials, const std::stop_token& stop, Duration patience)
    : credentials_(credentials), stop_(stop), patience_(patience), connection_(credentials, stop) {}

Json Client::send(std::string_view method, const std::string& path, const Json& body,
                  Duration longest, const BodySink& sink) {
  const Time start = clock_now();
  for (;;) {
    const Reply reply =
        connection_.exchange(request_text(credentials_, method, path, body), start + longest, sink);
    if (reply.status / 100 == 2) return reply.body.empty() ? Json() : Json::parse(reply.body);
    const bool passing = reply.status == ApiError::kBusy || reply.status >= 500;
    if (!passing || !reply.retry_after || clock_now() + *reply.retry_after >= start + patience_ ||
        !Alarm().sleep(*reply.retry_after, stop_)) {
      throw refusal(reply);
    }
  }
}

Json Client::get(const std::string& path) { return send("GET", path, {}, patience_); }

Json Client::find(const std::string& path) {
  try {
    return get(path);
  } catch (const ApiError& error) {
    if (error.status != ApiError::kNotFound) throw;
    return {};
  }
}

Json Client::create(const std::string& collection, const Json& object) {
  return send("POST", collection, object, patience_);
}

Json Client::replace(const std::string& path, const Json& object) {
  return send("PUT", path, object, patience_);
}

Json Client::patch(const std::string& path, const Json& changes) {
  return send("PATCH", path, changes, patience_);
}

void Client::remove(const std::string& path, const std::string& version) {
  send("DELETE", path, {{"preconditions", {{"resourceVersion", version}}}}, patience_);
}

void Client::stream(const std::string& path, Duration longest, const BodySink& sink) {
  send("GET", path, {}, longest, sink);
}

std::string text_at(const Json& object, const char* pointer) {
  const Json::json_pointer at(pointer);
  return object.contains(at) && object[at].is_string() ? object[at].get<std::string>() : "";
}

std::string timestamp(bool microseconds) {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  tm parts{};
  char text[32];
  std::strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", ::gmtime_r(&now.tv_sec, &parts));
  return microseconds ? fmt::format("{}.{:06}Z", text, now.tv_nsec / 1000)
                      : fmt::format("{}Z", text);
}

}  // namespace cotenant::cluster
