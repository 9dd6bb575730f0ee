#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "model/snapshot/private_file.h"
#include "util/error.h"

namespace cotenant {

// A model's file is being written. The same load may succeed a moment later.
class FileBeingWritten : public InputError {
 public:
  using InputError::InputError;
};

// Reads the files of one model, and sees to it that they all had that content at one moment.
class SourceReader {
 public:
  // Appends the file to `copy`, unless that is null, and returns the file's own SHA-256. Throws
  // InputError with the cause alone.
  std::string read(const std::filesystem::path& path, PrivateFile* copy);

  // Throws FileBeingWritten if a file has changed since its reading began.
  void check_unchanged() const;

  // Of the files that were read, in order, and then `more`: "sha256:" and 64 hexadecimal digits.
  std::string digest(std::string_view more) const;

 private:
  std::vector<std::pair<std::filesystem::path, std::string>> stamps_;
  std::string digests_;
};

}  // namespace cotenant
