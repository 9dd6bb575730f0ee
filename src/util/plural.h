#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace cotenant {

// "1 unit", "2 units".
std::string counted(auto count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace cotenant
