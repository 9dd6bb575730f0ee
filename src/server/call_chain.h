#pragma once

#include <cstdint>

namespace cotenant {

// Where a request that a running model made comes from.
struct CallChain {
  uint64_t batch = 0;  // The caller's.
  int depth = 0;       // 1 if clients sent all of the caller's requests.
};

}  // namespace cotenant
