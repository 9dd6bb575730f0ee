#include "policy/scheduling/tenants.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "policy/fair_share.h"
#include "policy/priority_levels.h"
#include "policy/request_mix.h"

namespace cotenant {
namespace {

// What overloaded models are cut back to in all, so that the others have room for their bursts.
constexpr double kLoadUnderOverload = 0.6;
constexpr double kLightLoadRoom = 2;

int planned_rows(const Tenant& tenant) {
  const double arrivals = tenant.rate * tenant.spec->slo_ms.value_or(0) / 1000;
  const double gathered = mean_rows(tenant.mix) * (1 + arrivals * join_chance(tenant.mix));
  const auto per_row = [&](int rows) { return tenant.estimator->predict(rows, 1) / rows; };
  int best = 1;
  for (int rows = 2; rows <= tenant.cap && rows <= gathered; ++rows) {
    if (per_row(rows) < per_row(best)) best = rows;
  }
  return best;
}

// The slice's time that a model's planned rate needs, in such batches.
double planned_load(const Tenant& tenant) {
  const int gathered = planned_rows(tenant);
  double request_s = 0;
  for (const RequestKind& kind : tenant.mix) {
    const int rows = std::max(gathered, kind.rows);
    request_s +=
        kind.share * kind.rows * to_seconds(tenant.estimator->predict(rows, kind.size)) / rows;
  }
  return tenant.rate * request_s;
}

int usual_rows(const Tenant& tenant) {
  return std::max(tenant.cap, std::ranges::max(tenant.mix, {}, &RequestKind::rows).rows);
}

// Each model's fraction of the slice: its planned load, and part of what is spare, in
// proportion or, if that is more, half evenly. Where the loads do not fit, the largest are cut to
// one level.
std::vector<double> shares_of(const std::vector<Tenant>& tenants, int streams) {
  std::vector<double> loads;
  loads.reserve(tenants.size());
  for (const auto& tenant : tenants) loads.push_back(planned_load(tenant) / streams);
  const auto total = [&] { return std::accumulate(loads.begin(), loads.end(), 0.0); };
  if (total() > 1) level_loads(loads, kLoadUnderOverload);
  const double used = total();
  const double even = 1.0 / static_cast<double>(loads.size());
  for (double& load : loads) {
    // The even part that a light model does not use must not be held against the heavy ones.
    const double in_proportion = used > 0 ? load / used : even;
    const double part_of_spare = std::max(in_proportion, (even + in_proportion) / 2);
    // A light load varies most against its mean, so on a full slice it is allowed some extra.
    load = std::max(
        {load + (1 - used) * part_of_spare, std::min(kLightLoadRoom * load, even), even / 100});
  }
  return loads;
}

std::vector<int> levels_of(const std::vector<Tenant>& tenants, bool preempts) {
  std::vector<size_t> order(tenants.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return slo_of(*tenants[i].spec); });
  std::vector<int> levels(tenants.size());
  LevelAssigner assigner(preempts);
  for (const size_t i : order) {
    levels[i] = assigner.next(tenants[i].spec->slo_ms, to_ms(tenants[i].estimator->predict(1, 1)));
  }
  return levels;
}

// Half the time that the model can wait. An SLO that cannot be met asks nothing.
Duration tolerated_block(const Tenant& tenant) {
  if (!tenant.spec->slo_ms) return kNever;
  const Duration spare = slo_of(*tenant.spec) - tenant.estimator->predict(1, 1);
  return spare > Duration::zero() ? spare / 2 : kNever;
}

}  // namespace

std::vector<TenantTerms> terms_of(const std::vector<Tenant>& tenants, int streams, bool preempts) {
  const std::vector<double> shares = shares_of(tenants, streams);
  const std::vector<int> levels = levels_of(tenants, preempts);
  std::vector<Duration> tolerated(tenants.size());
  std::ranges::transform(tenants, tolerated.begin(), tolerated_block);
  int bulk_level = 0;
  for (size_t i = 0; preempts && i < tenants.size(); ++i) {
    if (tenants[i].spec->slo_ms)
      bulk_level = std::clamp(levels[i] + 1, bulk_level, kPriorityLevels - 1);
  }
  const auto turn_at = [&](int level, size_t except) {
    TenantTerms::Turn turn{level};
    for (size_t i = 0; i < tenants.size(); ++i) {
      if (i != except && levels[i] >= level)
        turn.longest_block = std::min(turn.longest_block, tolerated[i]);
    }
    return turn;
  };
  const auto may_gather = [&](int level) {
    Duration longest{0};
    for (size_t i = 0; i < tenants.size(); ++i) {
      if (levels[i] == level)
        longest = std::max(longest, tenants[i].estimator->predict(tenants[i].cap, 1));
    }
    return std::ranges::count(levels, level) == 1 ||
           longest < turn_at(level, tenants.size()).longest_block / 4;
  };
  std::array<bool, kPriorityLevels> gathers{};
  for (int level = 0; level < kPriorityLevels; ++level) gathers[level] = may_gather(level);
  const TenantTerms::Turn bulk = turn_at(bulk_level, tenants.size());
  std::vector<TenantTerms> terms;
  terms.reserve(tenants.size());
  for (size_t i = 0; i < tenants.size(); ++i) {
    terms.push_back({shares[i], planned_rows(tenants[i]), usual_rows(tenants[i]),
                     gathers[levels[i]], turn_at(levels[i], i), bulk});
  }
  return terms;
}

}  // namespace cotenant
