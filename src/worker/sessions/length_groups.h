#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cotenant {

// What a run of a network on texts costs, where a padded token costs 1.
struct GroupCosts {
  int64_t run = 0;          // Beside its tokens.
  int64_t most_tokens = 1;  // Of a run, padding included. A longer row runs alone.
};

// Divides rows into groups, each to be padded to its longest and run as one batch, at the least
//
//   sum over groups of (costs.run + rows * longest length)
//
// A group lists its rows by their index in `lengths`, in rising order.
std::vector<std::vector<size_t>> group_by_length(std::span<const int64_t> lengths,
                                                 const GroupCosts& costs);

}  // namespace cotenant
