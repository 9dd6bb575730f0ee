#include "cli/destination.h"

#include "util/error.h"

namespace cotenant::cli {

namespace fs = std::filesystem;

void check_destination(const fs::path& file, std::span<const std::string> inputs) {
  std::error_code error;
  if (fs::is_directory(file, error)) {
    throw InputError("{}: this is a folder; name a file", file.string());
  }
  if (!fs::is_directory(fs::absolute(file, error).parent_path(), error)) {
    throw InputError("{}: cannot write: there is no such folder", file.string());
  }
  for (const std::string& input : inputs) {
    if (fs::equivalent(file, input, error)) {
      throw InputError("{}: the output would replace its own input", file.string());
    }
  }
}

}  // namespace cotenant::cli
