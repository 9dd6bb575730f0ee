#include "policy/planner/search.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace cotenant::planner {
namespace {

// Past this many devices beyond those that exist, the search has nothing useful to say.
constexpr size_t kMostMissing = 64;

// A small problem runs out of new things to try long before it runs out of work.
constexpr int64_t kWorkForEachTry = 5000;

int count_of(const Packing& packing, int spec) {
  return static_cast<int>(std::ranges::count(packing, spec, &Bin::spec));
}

void subtract(const Bin& bin, std::vector<double>& left) {
  for (const SliceQueue& slice : bin.slices) {
    for (const SliceLoad& load : slice.loads()) left[load.index] -= load.rate;
  }
}

}  // namespace

Search::Search(const std::vector<DeviceSpec>& devices, const std::vector<SliceType>& slice_types,
               std::vector<Demand> demands)
    : devices_(devices), demands_(std::move(demands)), packer_(devices, slice_types, demands_) {}

Search::Score Search::score(const Packing& packing) const {
  Score score{.devices = static_cast<int>(packing.size())};
  for (int spec = 0; spec < std::ssize(devices_); ++spec) {
    score.missing += std::max(0, count_of(packing, spec) - devices_[spec].count);
  }
  for (const Bin& bin : packing) score.scatter += std::sqrt(value_of(bin, packer_.prices()));
  return score;
}

// Of the kinds of device, takes the one that holds the most, and one that has run out only if no
// other can take anything.
std::optional<Bin> Search::next_bin(const Packing& packing, std::vector<double>& left,
                                    const std::vector<double>& prices, double exploration) {
  for (const bool exists : {true, false}) {
    std::optional<Bin> best;
    double best_value = 0;
    std::vector<double> best_left;
    for (int spec = 0; spec < std::ssize(devices_); ++spec) {
      if ((count_of(packing, spec) < devices_[spec].count) != exists) continue;
      // Devices listed one by one are often alike, and one of them can speak for the rest.
      if (best && alike(devices_[best->spec], devices_[spec])) continue;
      std::vector<double> rest = left;
      Bin bin = packer_.fill(spec, rest, prices, exploration, random_);
      const double value =
          value_of(bin, prices) * (random_.chance(exploration) ? random_.uniform() : 1);
      if (value <= best_value * (1 + 1e-9)) continue;
      best = std::move(bin), best_value = value, best_left = std::move(rest);
    }
    if (best) {
      left = std::move(best_left);
      return best;
    }
  }
  return std::nullopt;
}

// Adds devices until every demand is placed. It gives up at more than `most` of them.
bool Search::complete(Packing& packing, const std::vector<double>& prices, double exploration,
                      size_t most) {
  std::vector<double> left(demands_.size());
  std::ranges::transform(demands_, left.begin(), &Demand::rate);
  for (const Bin& bin : packing) subtract(bin, left);
  for (size_t d = 0; d < left.size(); ++d) {
    if (left[d] < demands_[d].rate * 1e-9) left[d] = 0;
  }
  while (std::ranges::any_of(left, [](double rate) { return rate > 0; })) {
    if (packing.size() >= most) return false;
    auto bin = next_bin(packing, left, prices, exploration);
    if (!bin) return false;
    packing.push_back(std::move(*bin));
  }
  return true;
}

void Search::try_change() {
  Packing trial = packing_;
  std::vector<double> prices = packer_.prices();
  const auto value = [&](const Bin& bin) { return value_of(bin, packer_.prices()); };

  const double shake = 0.3 * std::pow(random_.uniform(), 2);
  for (double& price : prices) price *= std::exp(shake * random_.normal());
  if (random_.chance(0.8)) {
    // What is left to the least used device is what was hard to fit, so it may go first this time.
    const auto least = std::ranges::min_element(trial, {}, value);
    const double boost = random_.chance(0.5) ? std::exp(2 * std::pow(random_.uniform(), 3)) : 1;
    std::vector<double> taken(prices.size());
    subtract(*least, taken);
    for (size_t d = 0; d < prices.size(); ++d) prices[d] *= taken[d] < 0 ? boost : 1;
    trial.erase(least);
  }
  for (size_t count = 1 + random_.below(3); count > 0 && !trial.empty(); --count) {
    const size_t a = random_.below(trial.size());
    const size_t b = random_.below(trial.size());
    trial.erase(trial.begin() + (value(trial[a]) < value(trial[b]) ? a : b));
  }

  Score bar = score(packing_);
  const double exploration = 0.6 * std::pow(random_.uniform(), 2);
  if (!complete(trial, prices, exploration, packing_.size() + (bar.missing > 0 ? 2 : 0))) return;
  bar.scatter += -0.004 * std::log(random_.uniform());  // A small step back can lead further.
  if (score(trial) <= bar) packing_ = std::move(trial);
}

bool Search::shrink(int goal, int64_t work) {
  const std::vector<double>& prices = packer_.prices();
  if (std::ranges::any_of(prices, [](double price) { return std::isinf(price); })) return false;
  const int64_t end = packer_.work() + work;
  if (!complete(packing_, prices, 0, device_count(devices_) + kMostMissing)) return false;
  for (int64_t tries = work / kWorkForEachTry; tries > 0 && packer_.work() < end; --tries) {
    const Score now = score(packing_);
    if (now.missing == 0 && now.devices <= goal) break;
    try_change();
  }
  return score(packing_).missing == 0;
}

void Search::scale_rates(double factor) {
  for (Demand& demand : demands_) demand.rate *= factor;
  scale_ *= factor;
  packer_.reprice();
}

bool Search::revise(const std::map<int, Demand>& changed, int64_t work) {
  const int goal = devices();
  std::erase_if(packing_, [&](const Bin& bin) {
    return std::ranges::any_of(bin.slices, [&](const SliceQueue& slice) {
      return std::ranges::any_of(
          slice.loads(), [&](const SliceLoad& load) { return changed.contains(load.index); });
    });
  });
  for (const auto& [index, demand] : changed) demands_[index] = demand;
  packer_.reprice();
  while (true) {
    const bool exist = shrink(goal, work);
    if ((exist && devices() <= goal) || scale_ < 1.001) return exist;
    scale_rates(scale_ < 1.02 ? 1 / scale_ : 1 / std::sqrt(scale_));
  }
}

void Search::widen(double most, int devices, int64_t work) {
  constexpr int kFailures = 4;
  if (packing_.empty()) return;
  double spare = 1;
  for (const Bin& bin : packing_) spare = std::min(spare, value_of(bin, packer_.prices()));
  const double used = static_cast<double>(packing_.size()) - 1 + spare;
  double step = std::max(0.01, 0.6 * (devices - used) / used);
  const int64_t end = packer_.work() + work;
  for (int failures = 0; failures < kFailures && most > 1.001 && packer_.work() < end;) {
    const double factor = std::min(most, 1 + step);
    // It starts afresh. Adding to the packing would leave a crumb of every model somewhere.
    Packing before = std::exchange(packing_, {});
    scale_rates(factor);
    if (shrink(devices, work / kFailures) && std::ssize(packing_) <= devices) {
      most /= factor;
    } else {
      scale_rates(1 / factor);
      packing_ = std::move(before);
      step = (factor - 1) / 2;
      ++failures;
    }
  }
}

Packing Search::finished() const {
  Packing packing = packing_;
  for (Bin& bin : packing) {
    double spare = devices_[bin.spec].memory_mib.value_or(std::numeric_limits<double>::infinity());
    for (const SliceQueue& slice : bin.slices) spare -= slice.memory_mib();
    for (SliceQueue& slice : bin.slices) {
      spare += slice.memory_mib();
      slice.set_memory_limit(std::min(spare, slice.shape().memory_mib));
      slice.stretch(100);
      spare -= slice.memory_mib();
    }
  }
  return packing;
}

}  // namespace cotenant::planner
