#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

// Logs go to standard error, one line each.
namespace cotenant::log {

enum class Level { kInfo, kWarning, kError };

// From now on each line is a JSON object with `time`, `level` and `message`.
void use_json();

// From now on lines are also appended to this file. Call it before use_json(). Throws InputError.
void copy_to_file(const std::string& path);

void write(Level level, const std::string& message);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cotenant::log
