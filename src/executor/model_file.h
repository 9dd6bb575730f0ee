#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace cotenant {

// A number above 0 that no other call in this process returns.
uint64_t new_model_id();

// What an executor needs to open one loaded version of a model.
struct ModelFile {
  uint64_t id = new_model_id();  // Files with one id have the same content.

  std::filesystem::path path;
  std::filesystem::path source;       // What `path` is a copy of, to name in messages.
  std::shared_ptr<const void> owner;  // Keeps the paths valid.

  // As in cotenant_opening.
  std::filesystem::path external_data;
  std::vector<std::filesystem::path> operator_libraries;
  std::map<std::string, std::string> options;

  DataType precision{};        // NOLINT(bugprone-invalid-enum-default-initialization)
  bool channels_last = false;  // These two are as in cotenant_opening.

  // What each operator library is a copy of. The libraries that it needs may lie beside that.
  std::vector<std::filesystem::path> library_sources;

  // As in cotenant_opening, for files that do not say what they take and give.
  Signature declared;
  std::vector<TensorSpec> sampled;

  // The one number of rows that the file takes, if it is to be served with any. Its rows must be
  // independent. Zero leaves the first axis as the file has it.
  int fixed_batch = 0;

  bool skips_analysis = false;  // As in cotenant_opening.
  int32_t shares_weights = 0;   // As in cotenant_opening. The worker sets it.
  int planned_streams = 0;      // As in SessionOptions. The worker sets it too.

  // What a model that is code is told of itself, under Triton's names: `model_config` (as JSON),
  // `model_name`, `model_version` and `model_repository`.
  std::map<std::string, std::string> context;

  // For a hub model: the folder with what turns texts or images into the inputs of `path`.
  std::filesystem::path preparation;
};

}  // namespace cotenant
