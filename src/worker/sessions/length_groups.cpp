#include "worker/sessions/length_groups.h"

#include <algorithm>
#include <numeric>

namespace cotenant {

// Some best division has groups that are ranges of the rows sorted by length, so dynamic
// programming over the ends of those ranges finds one.
std::vector<std::vector<size_t>> group_by_length(std::span<const int64_t> lengths,
                                                 const GroupCosts& costs) {
  std::vector<size_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t row) { return lengths[row]; });

  // For the shortest `end` rows: their least cost, and the size of their last group at that cost.
  std::vector<int64_t> least_cost(order.size() + 1);
  std::vector<int64_t> last_group(order.size() + 1);
  for (int64_t end = 1; end <= std::ssize(order); ++end) {
    const int64_t longest = std::max<int64_t>(lengths[order[end - 1]], 1);
    const int64_t most_rows = std::clamp<int64_t>(costs.most_tokens / longest, 1, end);
    least_cost[end] = INT64_MAX;
    for (int64_t rows = 1; rows <= most_rows; ++rows) {
      const int64_t cost = least_cost[end - rows] + costs.run + rows * longest;
      if (cost > least_cost[end]) continue;
      least_cost[end] = cost;
      last_group[end] = rows;
    }
  }

  std::vector<std::vector<size_t>> groups;
  for (int64_t end = std::ssize(order); end > 0; end -= last_group[end]) {
    std::ranges::sort(
        groups.emplace_back(order.begin() + end - last_group[end], order.begin() + end));
  }
  return groups;
}

}  // namespace cotenant
