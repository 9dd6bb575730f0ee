#include "util/error.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace cotenant {

void check_failed(const char* what, std::source_location where) {
  fmt::print(stderr, "cotenant: internal error at {}:{}: expected that {}\n", where.file_name(),
             where.line(), what);
  std::abort();
}

void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace cotenant
