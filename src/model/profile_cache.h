#pragma once

#include <optional>
#include <vector>

#include "model/model.h"
#include "policy/profile.h"

namespace cotenant {

// One model's measurements on one device, kept between runs in $COTENANT_CACHE, or else in the
// user's cache folder. An entry is found by the model file's content, the engine's release, the
// processor and `conditions`, which name what was timed and any GPU.
class CachedProfile {
 public:
  CachedProfile(const Model& model, const std::string& conditions);

  // Nothing if the entry is missing or damaged.
  std::optional<std::vector<ProfileRow>> load() const;

  // A cache that cannot be written is a warning.
  void store(const std::vector<ProfileRow>& rows) const;

 private:
  std::filesystem::path file_;
};

}  // namespace cotenant
