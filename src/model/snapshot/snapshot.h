#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/model_config.h"
#include "model/snapshot/private_file.h"
#include "model/snapshot/source_reader.h"

namespace cotenant {

// A private copy of all of a model's files as they were at one moment: its own file, the external
// data that an ONNX graph names, its operator libraries, and the modules of a Python model. Engines
// open only the copy.
class Snapshot {
 public:
  // Throws InputError, or std::system_error if there is no room for the copy.
  explicit Snapshot(const ModelConfig& config);

  // The model's file. The location of an external tensor is relative to its folder, as usual.
  std::filesystem::path path() const { return model_->path(); }

  // The file that holds every external tensor. Empty if there is none.
  std::filesystem::path external_data() const { return data_ ? data_->path() : ""; }

  const std::vector<std::filesystem::path>& operator_libraries() const { return libraries_; }

  // A line for each module, with its path and its text, both in hexadecimal.
  const std::string& modules() const { return modules_; }

  // The model's identity. It covers the content of every file and label, and no name or time.
  const std::string& digest() const { return digest_; }

  uint64_t bytes() const { return model_->size() + (data_ ? data_->size() : 0); }

 private:
  void take(const ModelConfig& config, const std::filesystem::path& folder);

  std::optional<PrivateFile> model_;
  std::optional<PrivateFile> data_;
  std::vector<std::filesystem::path> libraries_;
  std::string modules_;
  std::string digest_;
};

// The digest that a snapshot would have now. It reads every file. Throws InputError.
std::string digest_of(const ModelConfig& config);

// The files that a snapshot would copy now, as far as they can be told. It is cheap enough to poll.
std::vector<std::filesystem::path> files_of(const ModelConfig& config);

}  // namespace cotenant
