#pragma once

#include <fmt/format.h>

#include <source_location>
#include <stdexcept>
#include <string>
#include <utility>

namespace cotenant {

// Input that its author can correct: a file, a flag or a request. A command that meets one exits
// with status 2. Any other exception is a failure while running, status 1.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Where in a user's file something was written. Line 0 means the file as a whole.
struct Origin {
  std::string file;
  int line = 0;

  // "file:line", to start a message with.
  std::string text() const { return line > 0 ? fmt::format("{}:{}", file, line) : file; }
};

// An invariant that holds in every build. A failure is a bug of ours, and aborts.
[[noreturn]] void check_failed(const char* what, std::source_location where);
inline void check(bool holds, const char* what,
                  std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    check_failed(what, where);
  }
}

// Throws std::system_error for the current errno.
[[noreturn]] void throw_errno(const std::string& what);

}  // namespace cotenant
