#include "policy/fair_share.h"

#include <algorithm>
#include <cmath>

namespace cotenant {

void level_loads(std::vector<double>& loads, double total) {
  std::vector<double> rising = loads;
  std::ranges::sort(rising);
  for (size_t i = 0; i < rising.size(); total -= rising[i++]) {
    const double level = total / static_cast<double>(rising.size() - i);
    if (rising[i] <= level) continue;
    for (double& load : loads) load = std::min(load, level);
    return;
  }
}

std::vector<UnitRange> divide_units(int units, std::span<const JobClaim> jobs) {
  std::vector<UnitRange> ranges(jobs.size(), {0, units});
  const auto wanted = [&](size_t job) { return std::round(std::min(jobs[job].runnable, 1e6)); };
  std::vector<size_t> hungry;
  double demand = 0;
  for (size_t job = 0; job < jobs.size(); ++job) {
    if (wanted(job) >= 1) hungry.push_back(job);
    demand += wanted(job);
  }
  if (hungry.size() < 2 || demand <= units) return ranges;

  std::vector<size_t> neediest = hungry;
  std::ranges::stable_sort(neediest, {}, [&](size_t job) { return jobs[job].served; });
  for (const size_t job : hungry) ranges[job].count = 0;
  for (int left = units; left > 0;) {
    for (const size_t job : neediest) {
      if (left == 0 || ranges[job].count >= wanted(job)) continue;
      ++ranges[job].count;
      --left;
    }
  }
  int first = 0;
  for (const size_t job : hungry) {
    ranges[job].first = first;
    first += ranges[job].count;
  }
  return ranges;
}

}  // namespace cotenant
