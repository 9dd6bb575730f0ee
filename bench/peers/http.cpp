#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "dialects.h"

namespace cotenant::bench {
namespace {

class Http : public Dialect {
 public:
  explicit Http(std::string_view request) : request_(request) {}

  void ask(std::string& out) override { out += request_; }

  std::optional<Answer> hear(std::string& in, std::string& /*out*/) override {
    constexpr char kLength[] = "\r\ncontent-length:";
    const size_t head = in.find("\r\n\r\n");
    if (head == std::string::npos) return std::nullopt;
    const char* length = ::strcasestr(in.c_str(), kLength);
    if (length == nullptr) throw std::runtime_error("a reply states no length");
    const size_t size = std::strtoul(length + std::strlen(kLength), nullptr, 10);
    if (in.size() < head + 4 + size) return std::nullopt;
    reply_.swap(in);
    in.clear();
    return Answer{reply_.starts_with("HTTP/1.1 200"), std::string_view(reply_).substr(head + 4)};
  }

 private:
  std::string_view request_;
  std::string reply_;
};

}  // namespace

std::unique_ptr<Dialect> speak_http(std::string_view request) {
  return std::make_unique<Http>(request);
}

}  // namespace cotenant::bench
