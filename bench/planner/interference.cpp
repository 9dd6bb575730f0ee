#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "config/pairs_csv.h"
#include "config/profile_csv.h"
#include "sections.h"
#include "util/text.h"

namespace cotenant::bench {
namespace {

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(std::ceil(fraction * static_cast<double>(values.size()))) - 1];
}

}  // namespace

void interference_error() {
  print_heading("Error in latency beside a neighbour, with each pair of models held out in turn");
  const Profiles profiles = read_profiles(kData / "mps/profiles.csv");
  const std::vector<PairRow> pairs = read_pairs(kData / "mps/pairs.csv");
  const auto models_of = [](const PairRow& row) { return std::set{row.a.model, row.b.model}; };
  std::set<std::set<std::string>> folds;
  for (const PairRow& row : pairs) folds.insert(models_of(row));

  const std::vector<std::string> names = {"linear", "constant factor", "none"};
  std::vector<std::vector<double>> errors(names.size());
  for (const auto& fold : folds) {
    std::vector<PairRow> seen;
    std::vector<PairRow> held_out;
    for (const PairRow& row : pairs) (models_of(row) == fold ? held_out : seen).push_back(row);
    const Interference fitted = fit_interference(slowdown_samples(seen, profiles));
    const std::vector<Interference> models = {fitted, {.constant = fitted.constant}, {}};
    for (const auto& [own, other, slowdown] : slowdown_samples(held_out, profiles)) {
      for (size_t m = 0; m < models.size(); ++m) {
        errors[m].push_back(100 * std::abs(models[m].slowdown(own, other) / slowdown - 1));
      }
    }
  }
  Rows rows = {{"model", "median %", "p90 %", "worst %"}};
  for (size_t m = 0; m < names.size(); ++m) {
    auto& row = rows.emplace_back(1, names[m]);
    for (const double fraction : {0.5, 0.9, 1.0})
      row.push_back(fmt::format("{:.1f}", quantile(errors[m], fraction)));
  }
  fmt::print("{}\n{} measured latencies of {} pairs of models.\n\n", format_table(rows),
             errors[0].size(), folds.size());
  const double p90 = quantile(errors[0], 0.9);
  print_target("under 8%", fmt::format("the linear model errs by {:.1f}% at p90", p90), p90 < 8);
}

}  // namespace cotenant::bench
