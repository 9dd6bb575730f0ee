#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cotenant {

// "SIGTERM", "term" or "15".
std::optional<int> parse_signal(std::string_view text);
std::string signal_name(int signal);

}  // namespace cotenant
