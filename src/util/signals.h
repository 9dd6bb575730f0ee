#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cotenant {

// "SIGTERM", "term" or "15".
std::optional<int> parse_signal(std::string_view text);
std::string signal_name(int signal);

// How a process ended: "died of SIGSEGV", or "exited with status 1". `status` is from wait().
std::string death_by(int signal);
std::string ending_of(int status);

}  // namespace cotenant
