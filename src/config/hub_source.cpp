#include "config/hub_source.h"

#include <fmt/ranges.h>

#include <set>

#include "config/declaration.h"
#include "util/files.h"

namespace cotenant {

bool is_hub_name(std::string_view path) { return path.starts_with(kHubPrefix); }

bool is_hub_model(const ModelConfig& model) {
  if (model.path.empty() || (model.declaration && !model.declaration->platform.empty())) {
    return false;
  }
  std::error_code unreadable;
  return is_hub_name(model.path.native()) ||
         std::filesystem::exists(model.path / "config.json", unreadable) ||
         std::filesystem::exists(model.path / "modules.json", unreadable);
}

std::filesystem::path absolute_source(const ModelConfig& model) {
  return is_hub_name(model.path.native()) ? model.path : std::filesystem::absolute(model.path);
}

// The layout has one level of subfolders, such as 1_Pooling/ and onnx/.
std::string hub_folder_stamp(const ModelConfig& model) {
  if (!is_hub_model(model) || is_hub_name(model.path.native())) return "";
  std::set<std::string> stamps;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator
           entry(model.path, std::filesystem::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    const bool is_hidden = entry->path().filename().native().starts_with('.');
    if (is_hidden || entry.depth() > 0) entry.disable_recursion_pending();
    if (!is_hidden) stamps.insert(file_stamp(entry->path()));
  }
  return fmt::format("{}", fmt::join(stamps, "|"));
}

}  // namespace cotenant
