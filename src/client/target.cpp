#include "client/target.h"

#include "util/error.h"
#include "util/text.h"
#include "util/url.h"

namespace cotenant::client {

Target::Target(const std::string& url, const std::vector<std::string>& headers,
               const std::string& field)
    : url_(url) {
  const std::optional<Url> parts = parse_url(url);
  if (!parts) {
    throw InputError("{}: expected one such as http://127.0.0.1:8000, found '{}'", field, url);
  }
  if (!parts->scheme.empty() && parts->scheme != "http") {
    throw InputError("{}: only http:// is supported, found '{}'", field, url);
  }
  const char* usual_port = parts->scheme.empty() ? "8000" : "80";
  host_ = parts->host;
  port_ = parts->port.empty() ? usual_port : parts->port;
  prefix_ = parts->prefix;

  bool has_host = false;
  for (const std::string& header : headers) {
    const size_t name_end = header.find(':');
    if (name_end == 0 || name_end == std::string::npos || header.find(' ') < name_end ||
        header != printable(header)) {
      throw InputError("--header: expected 'Name: value', found '{}'", printable(header));
    }
    has_host |= lowercase(header).starts_with("host:");
    (headers_ += header) += "\r\n";
  }
  if (!has_host) headers_ += fmt::format("Host: {}\r\n", parts->authority);
}

std::string Target::request(const char* method, const std::string& path, const std::string& headers,
                            const std::string& body) const {
  const std::string length = body.empty() ? "" : fmt::format("Content-Length: {}\r\n", body.size());
  return fmt::format("{} {}{} HTTP/1.1\r\n{}{}{}\r\n{}", method, prefix_, path, headers_, headers,
                     length, body);
}

std::string model_path(const std::string& name) { return "/v2/models/" + percent_encoded(name); }

}  // namespace cotenant::client
