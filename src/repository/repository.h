#pragma once

#include <filesystem>
#include <memory>

#include "config/model_source.h"

namespace cotenant {

// What Triton's flags change about reading a repository.
struct RepositoryOptions {
  std::string config_name;  // A model's configs/NAME.pbtxt stands in for its config.pbtxt.
  bool forwards_headers =
      false;  // Models expect headers as parameters, which forwarding would lose.
};

// The models of a folder in Triton's layout. Throws InputError if it is not such a folder.
std::unique_ptr<ModelSource> models_of_repository(const std::filesystem::path& folder,
                                                  const RepositoryOptions& options = {});

}  // namespace cotenant
