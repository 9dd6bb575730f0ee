#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "util/descriptor.h"

namespace cotenant {

// A file in no folder. No command can name it, and it is freed however this process ends.
// Failures throw std::system_error.
class PrivateFile {
 public:
  // On the file system of `folder`, or in memory if `folder` is empty.
  explicit PrivateFile(const std::filesystem::path& folder);

  void append(std::string_view bytes);
  uint64_t size() const { return size_; }

  // Opens the file, in this process only.
  std::filesystem::path path() const;

 private:
  Descriptor file_;
  uint64_t size_ = 0;
};

}  // namespace cotenant
