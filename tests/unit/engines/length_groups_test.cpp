#include "worker/sessions/length_groups.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <numeric>

namespace cotenant {
namespace {

using Groups = std::vector<std::vector<size_t>>;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

constexpr int64_t kTooLarge = int64_t{1} << 40;

int64_t cost_of(const Groups& groups, const std::vector<int64_t>& lengths, GroupCosts costs) {
  int64_t cost = 0;
  for (const std::vector<size_t>& group : groups) {
    int64_t longest = 0;
    for (const size_t row : group) longest = std::max(longest, lengths[row]);
    const int64_t tokens = longest * std::ssize(group);
    cost += group.size() > 1 && tokens > costs.most_tokens ? kTooLarge : costs.run + tokens;
  }
  return cost;
}

// Tries every way to add the rows from `row` on.
int64_t least_cost_of(Groups& groups, size_t row, const std::vector<int64_t>& lengths,
                      GroupCosts costs) {
  if (row == lengths.size()) return cost_of(groups, lengths, costs);
  groups.push_back({row});
  int64_t least = least_cost_of(groups, row + 1, lengths, costs);
  groups.pop_back();
  for (size_t i = 0; i < groups.size(); ++i) {  // NOLINT(modernize-loop-convert): it reallocates.
    groups[i].push_back(row);
    least = std::min(least, least_cost_of(groups, row + 1, lengths, costs));
    groups[i].pop_back();
  }
  return least;
}

TEST(LengthGroups, KeepSentencesTogetherAndADocumentApart) {
  const std::vector<int64_t> lengths = {9, 250, 12, 7};
  EXPECT_THAT(group_by_length(lengths, {16, 1024}),
              UnorderedElementsAre(ElementsAre(0, 2, 3), ElementsAre(1)));
  EXPECT_THAT(group_by_length(lengths, {2000, 1024}), ElementsAre(ElementsAre(0, 1, 2, 3)));
}

RC_GTEST_PROP(LengthGroups, HaveEachRowOnceAtTheLeastCostOfAnyDivision, ()) {
  const auto rows = *rc::gen::inRange<size_t>(0, 8);
  const auto lengths =
      *rc::gen::container<std::vector<int64_t>>(rows, rc::gen::inRange<int64_t>(1, 100));
  const GroupCosts costs{*rc::gen::inRange<int64_t>(0, 80), *rc::gen::inRange<int64_t>(1, 400)};
  const Groups groups = group_by_length(lengths, costs);

  std::vector<size_t> seen;
  for (const std::vector<size_t>& group : groups) {
    RC_ASSERT(std::ranges::is_sorted(group));
    seen.insert(seen.end(), group.begin(), group.end());
  }
  std::vector<size_t> all(rows);
  std::iota(all.begin(), all.end(), 0);
  RC_ASSERT(std::ranges::is_permutation(seen, all));
  Groups none;
  RC_ASSERT(cost_of(groups, lengths, costs) == least_cost_of(none, 0, lengths, costs));
}

}  // namespace
}  // namespace cotenant
