#include "util/python.h"

#include <cstdlib>

#include "util/files.h"

namespace cotenant {

std::string python_program() {
  const char* chosen = std::getenv("COTENANT_PYTHON");
  return chosen != nullptr && *chosen != '\0' ? chosen : "python3";
}

std::filesystem::path python_packages() {
  return program_folder().parent_path() / "lib/cotenant/python";
}

}  // namespace cotenant
