#include "job/run/server_link.h"

#include <fmt/ranges.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "util/error.h"

namespace cotenant::job {
namespace {

constexpr size_t kLongestCommand = 1024;

}  // namespace

void ServerLink::tell(const std::string& news) {
  if (news != last_news_) say(news);
  last_news_ = news;
}

void ServerLink::connect() {
  channel_ = Channel::connect(options_.socket);
  if (!channel_.is_open()) {
    if (ever_admitted_) return;
    if (errno != ENOENT && errno != ECONNREFUSED && errno != EAGAIN) {
      throw_errno("cannot use the job socket " + options_.socket.string());
    }
    tell(fmt::format("no server at {}; waiting for one", options_.socket.string()));
    return;
  }
  const std::string command = fmt::format("{}", fmt::join(options_.command, " "));
  const std::string program = std::filesystem::path(options_.command.front()).filename();
  Message hello{"register",
                {{"name", options_.name},
                 {"program", program},
                 {"command", command.substr(0, kLongestCommand)},
                 {"memory", std::to_string(options_.memory)},
                 {"running", ever_admitted_ ? "1" : "0"}}};
  if (options_.stop_signal) hello.fields["signal"] = std::to_string(*options_.stop_signal);
  if (options_.grace_s) hello.fields["grace_s"] = std::to_string(*options_.grace_s);
  channel_.send(hello);
}

void ServerLink::handle(const Message& message, const Descriptor& attached) {
  if (message.verb == "admit" && attached) {
    page_ = std::make_shared<PageReader>(attached);
    os_priority_ = message.flag("os_priority");
    options_.name = message.text("name");
    if (!last_news_.empty()) tell(fmt::format("admitted as {}", options_.name));
    ever_admitted_ = true;
  } else if (message.verb == "wait") {
    tell("waiting: " + message.text("reason"));
  } else if (message.verb == "evict") {
    eviction_ = {static_cast<int>(message.number("signal").value_or(SIGTERM)),
                 from_seconds(message.number("grace_s").value_or(0)), message.text("reason")};
  } else if (message.verb == "error") {
    if (ever_admitted_) return tell(message.text("reason"));
    throw_refusal(message);
  }
}

void ServerLink::poll() {
  if (!channel_.is_open()) connect();
  Descriptor attached;
  while (const std::optional<Message> message = channel_.receive(&attached)) {
    handle(*message, attached);
  }
  if (channel_.is_open() || !page_) return;
  page_.reset();
  tell(fmt::format("the server has gone; the job {} until it is back",
                   options_.pause_without_server ? "is paused" : "runs on"));
}

}  // namespace cotenant::job
