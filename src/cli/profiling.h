#pragma once

#include <string>

#include "config/config.h"

namespace cotenant::cli {

struct MeasuredProfiles {
  std::string profile_csv;
  std::string pairs_csv;
};

// Measures the models that run on this machine, on each of its devices, and `with_pairs` also side
// by side. The devices must have been resolved. Throws InputError.
MeasuredProfiles measure_profiles(Config config, bool with_pairs = false);

}  // namespace cotenant::cli
