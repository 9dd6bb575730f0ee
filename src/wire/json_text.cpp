#include "wire/json_text.h"

#include <nlohmann/json.hpp>

namespace cotenant::wire {

void append_json_string(std::string& out, std::string_view text) {
  out += nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string error_body(std::string_view message) {
  std::string body = R"({"error":)";
  append_json_string(body, message);
  return body += '}';
}

}  // namespace cotenant::wire
