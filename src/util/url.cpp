#include "util/url.h"

#include <fmt/format.h>

#include <cctype>

#include "util/text.h"

namespace cotenant {

std::optional<Url> parse_url(std::string_view text) {
  if (text != printable(text) || text.find(' ') != std::string_view::npos) return std::nullopt;
  Url url;
  if (const size_t end = text.find("://"); end != std::string_view::npos) {
    if (end == 0) return std::nullopt;
    url.scheme = lowercase(text.substr(0, end));
    text.remove_prefix(end + 3);
  }
  url.authority = text.substr(0, text.find('/'));
  url.prefix = text.substr(url.authority.size());
  while (url.prefix.ends_with('/')) url.prefix.pop_back();

  const size_t colon = url.authority.ends_with(']') ? std::string::npos : url.authority.rfind(':');
  url.host = url.authority.substr(0, colon);
  std::erase_if(url.host, [](char c) { return c == '[' || c == ']'; });
  if (url.host.empty()) return std::nullopt;
  if (colon == std::string::npos) return url;
  url.port = url.authority.substr(colon + 1);
  const int64_t port = parse_integer(url.port).value_or(0);
  return port >= 1 && port <= 65535 ? std::optional(url) : std::nullopt;
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char c : text) {
    const bool plain = std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    encoded += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return encoded;
}

}  // namespace cotenant
