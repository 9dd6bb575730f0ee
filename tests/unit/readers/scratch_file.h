#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "util/error.h"
#include "util/files.h"

namespace cotenant {

// A file that holds the given bytes for as long as this lives.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view content) { write_file(path_, content); }
  ~ScratchFile() { std::filesystem::remove(path_); }
  const std::filesystem::path& path() const { return path_; }

 private:
  static inline int count_ = 0;
  std::filesystem::path path_ = fmt::format("{}t{}-{}.csv", testing::TempDir(), getpid(), count_++);
};

// The message of the InputError that `read` throws for a file with this content.
template <typename Reader>
std::string error_of(Reader read, std::string_view content) {
  try {
    read(ScratchFile(content).path());
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace cotenant
