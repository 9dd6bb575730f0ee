#pragma once

#include <filesystem>
#include <vector>

#include "config/model_config.h"

namespace cotenant {

// What belongs to a Python model beside its own file, by absolute path and in order.
struct CodeFiles {
  std::vector<std::filesystem::path> modules;  // Those that are small enough to copy.
  std::vector<std::filesystem::path> data;
};

// In a repository, all that the model's folder holds but its configurations and other versions.
// Elsewhere the folder may hold anything, so only what the code imports or names in a string.
// Hidden files, caches and virtual environments never count. It is cheap enough to poll.
CodeFiles find_code_files(const ModelConfig& config);

}  // namespace cotenant
