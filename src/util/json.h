#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "util/escape.h"

namespace cotenant {

// On one line, unless it is given an indent. Names come from users, so bytes that are not UTF-8
// become U+FFFD and do not throw, and control characters are escaped.
template <typename Json>
std::string json_text(const Json& json, int indent = -1) {
  return printable_json(json.dump(indent, ' ', false, Json::error_handler_t::replace));
}

template <typename Json = nlohmann::ordered_json, typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace cotenant
