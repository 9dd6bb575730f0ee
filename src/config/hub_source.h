#pragma once

#include <string_view>

#include "config/model_config.h"

// Which paths name a model in the layout of the Hugging Face hub.
namespace cotenant {

inline constexpr std::string_view kHubPrefix = "hf://";

// Whether it has the form hf://ORG/NAME, which is no file's.
bool is_hub_name(std::string_view path);

// Whether its path is such a name, or a folder in that layout. A repository's model is neither,
// since a load request may say where that one's file is.
bool is_hub_model(const ModelConfig& model);

// Its path, as it is written for any working folder.
std::filesystem::path absolute_source(const ModelConfig& model);

// Changes when a file of a hub model's folder does. Empty for any other model.
std::string hub_folder_stamp(const ModelConfig& model);

}  // namespace cotenant
