#include "policy/request_mix.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <tuple>

namespace cotenant {
namespace {

constexpr double kLeastRequestsToCompare = 8;
constexpr double kChangedWork = 1.15;
constexpr double kChangedJoinChance = 0.2;

using KindSpan = std::span<RequestKind>;

double work_of(const RequestKind& kind) { return kind.rows * kind.size; }

double weighted_sum(std::span<const RequestKind> kinds, auto value) {
  double sum = 0;
  for (const RequestKind& kind : kinds) sum += kind.share * std::invoke(value, kind);
  return sum;
}

std::map<uint64_t, double> shares_by_shape(std::span<const RequestKind> kinds) {
  std::map<uint64_t, double> shares;
  for (const RequestKind& kind : kinds) shares[kind.shape] += kind.share;
  return shares;
}

double sum_of_squared_shares(std::span<const RequestKind> kinds) {
  double sum = 0;
  for (const auto& [shape, share] : shares_by_shape(kinds)) sum += share * share;
  return sum;
}

// By rising size, with shares that add up to 1.
RequestMix distinct_kinds(std::vector<RequestKind> requests) {
  std::erase_if(requests, [](const RequestKind& request) { return request.share <= 0; });
  const auto identity = [](const RequestKind& k) { return std::tuple(k.size, k.shape, k.rows); };
  std::ranges::sort(requests, {}, identity);
  const double total = total_share(requests);
  RequestMix kinds;
  for (const RequestKind& request : requests) {
    if (kinds.empty() || identity(kinds.back()) != identity(request)) {
      kinds.emplace_back(request).share = 0;
    }
    kinds.back().share += request.share;
  }
  for (RequestKind& kind : kinds) kind.share /= total;
  return kinds;
}

// Kinds that would be merged into one, and what that would lose.
class KindCluster {
 public:
  KindCluster(KindSpan kinds, double mean_work) : kinds_(kinds) {
    // A kind counts for its part of the requests and its part of the work, so the tail stays apart.
    const auto weight = [&](const RequestKind& kind) { return 1 + work_of(kind) / mean_work; };
    const double weights = weighted_sum(kinds, weight);
    const auto scatter = [&](auto field) {
      const auto logarithm = [&](const RequestKind& kind) { return std::log(kind.*field); };
      const double mean =
          weighted_sum(kinds, [&](const RequestKind& k) { return weight(k) * logarithm(k); }) /
          weights;
      return weighted_sum(kinds, [&](const RequestKind& kind) {
        return weight(kind) * std::pow(logarithm(kind) - mean, 2);
      });
    };
    rows_error_ = scatter(&RequestKind::rows);
    size_error_ = scatter(&RequestKind::size) + std::pow(total_share(kinds), 2) -
                  sum_of_squared_shares(kinds);
  }

  KindSpan kinds() const { return kinds_; }
  double error() const { return kinds_.size() > 1 ? rows_error_ + size_error_ : -1; }

  // Orders the kinds, and returns how many of them belong to the first of two halves.
  size_t halve() {
    const bool by_rows = rows_error_ > size_error_;
    const auto value = [&](const RequestKind& kind) { return by_rows ? kind.rows : kind.size; };
    std::ranges::sort(kinds_, {}, [&](const RequestKind& kind) {
      return std::tuple(value(kind), kind.shape, kind.rows, kind.size);
    });
    if (value(kinds_.front()) == value(kinds_.back())) return kinds_.size() / 2;
    const double mean = weighted_sum(kinds_, value) / total_share(kinds_);
    const auto first_above = std::ranges::upper_bound(kinds_, mean, {}, value);
    return std::clamp<size_t>(first_above - kinds_.begin(), 1, kinds_.size() - 1);
  }

  // With the shape that most of its requests have.
  RequestKind merged() const {
    const double share = total_share(kinds_);
    const auto rows = std::lround(weighted_sum(kinds_, &RequestKind::rows) / share);
    const std::map<uint64_t, double> shapes = shares_by_shape(kinds_);
    return {
        static_cast<int>(rows), weighted_sum(kinds_, work_of) / share / static_cast<double>(rows),
        std::ranges::max_element(shapes, {}, [](const auto& s) { return s.second; })->first, share};
  }

 private:
  KindSpan kinds_;
  double rows_error_;
  double size_error_;  // It also counts the pairs of requests that would wrongly become joinable.
};

// Merged kinds join too often. Each gets a shape of its own, if that comes closer to `chance`.
void separate_shapes(RequestMix& mix, double chance) {
  std::map<uint64_t, double> shares = shares_by_shape(mix);
  double excess = join_chance(mix) - chance;
  uint64_t unused = 0;
  for (RequestKind& kind : mix) {
    const double lost = 2 * kind.share * (shares[kind.shape] - kind.share);
    if (lost <= 0 || lost >= 2 * excess) continue;
    while (shares.contains(unused)) ++unused;
    shares[kind.shape] -= kind.share;
    kind.shape = unused;
    shares[unused] = kind.share;
    excess -= lost;
  }
}

}  // namespace

double total_share(std::span<const RequestKind> kinds) {
  double total = 0;
  for (const RequestKind& kind : kinds) total += kind.share;
  return total;
}

RequestMix summarize_mix(std::vector<RequestKind> requests) {
  RequestMix kinds = distinct_kinds(std::move(requests));
  if (kinds.size() <= kMostRequestKinds) return kinds;
  const double mean_work = weighted_sum(kinds, work_of);
  std::vector<KindCluster> clusters = {KindCluster(kinds, mean_work)};
  while (clusters.size() < kMostRequestKinds) {
    KindCluster& worst = *std::ranges::max_element(clusters, {}, &KindCluster::error);
    const size_t first_half = worst.halve();
    const KindSpan both = worst.kinds();
    worst = KindCluster(both.first(first_half), mean_work);
    clusters.emplace_back(both.subspan(first_half), mean_work);
  }
  RequestMix mix;
  for (const KindCluster& cluster : clusters) mix.push_back(cluster.merged());
  separate_shapes(mix, join_chance(kinds));
  return distinct_kinds(std::move(mix));
}

double join_chance(const RequestMix& mix) { return sum_of_squared_shares(mix); }

double mean_rows(const RequestMix& mix) { return weighted_sum(mix, &RequestKind::rows); }

CostChange mix_change(std::span<const RequestKind> before, std::span<const RequestKind> requests) {
  const double count = total_share(requests);
  if (count < kLeastRequestsToCompare) return CostChange::kNone;
  const auto variance_of = [](std::span<const RequestKind> kinds, double mean) {
    const auto square = [&](const RequestKind& kind) { return std::pow(work_of(kind) - mean, 2); };
    return weighted_sum(kinds, square) / total_share(kinds);
  };
  const double work_before = weighted_sum(before, work_of) / total_share(before);
  const double work = weighted_sum(requests, work_of) / count;
  // A few requests may well lack the rare large ones, which their own variance would not show.
  const double error = std::sqrt(variance_of(requests, work) / count);
  const double error_before = std::sqrt(variance_of(before, work_before) / count);
  const double joins_gained = sum_of_squared_shares(requests) / (count * count) -
                              sum_of_squared_shares(before) / std::pow(total_share(before), 2);
  const double notable_joins = kChangedJoinChance + 1 / std::sqrt(count);
  if (work - 2 * error > kChangedWork * work_before || joins_gained < -notable_joins) {
    return CostChange::kHeavier;
  }
  const bool is_lighter = kChangedWork * (work + 2 * std::max(error, error_before)) < work_before;
  return is_lighter || joins_gained > notable_joins ? CostChange::kOther : CostChange::kNone;
}

RequestMix mix_relative_to(std::vector<RequestKind> requests, double elements) {
  RequestMix kinds = distinct_kinds(std::move(requests));
  double smaller = 0;
  for (const RequestKind& kind : kinds) {
    smaller += kind.share;
    if (elements <= 0 && smaller > 0.5) elements = kind.size;
  }
  for (RequestKind& kind : kinds) kind.size /= elements;
  return summarize_mix(std::move(kinds));
}

}  // namespace cotenant
