#include "util/python.h"

#include <cstdlib>

#include "util/files.h"

namespace cotenant {

std::string python_program() {
  const char* chosen = std::getenv("COTENANT_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const std::filesystem::path from_wheel = program_folder() / "cotenant-python";
  std::error_code unreadable;
  return std::filesystem::exists(from_wheel, unreadable) ? from_wheel.string() : "python3";
}

std::filesystem::path python_packages() {
  return program_folder().parent_path() / "lib/cotenant/python";
}

}  // namespace cotenant
