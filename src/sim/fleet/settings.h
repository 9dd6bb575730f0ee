#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "sim/fleet/sharing.h"

namespace cotenant::fleet {

enum class Policy { kDedicated, kSeparate, kGslice, kGpuColo, kSlo };

inline constexpr std::array kPolicies = {Policy::kDedicated, Policy::kSeparate, Policy::kGslice,
                                         Policy::kGpuColo, Policy::kSlo};

constexpr std::string_view name_of(Policy policy) {
  constexpr std::array kNames = {"dedicated", "separate", "gslice", "gpucolo", "slo"};
  return kNames[static_cast<size_t>(policy)];
}

struct Settings {
  Sharing sharing;
  double max_slowdown = 1.5;  // What `slo` may do to a training job.

  // For `separate`: inference GPUs for each training GPU, idle or not. By default each pool is as
  // large as it needs to be.
  std::optional<double> pool_ratio;
};

}  // namespace cotenant::fleet
