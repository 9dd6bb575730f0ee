#include <algorithm>

#include "policy/planner/rounds.h"

namespace cotenant::planner {
namespace {

class SquishyPacker {
 public:
  explicit SquishyPacker(const Problem& problem) : problem_(problem), rounds_(problem, 1) {}

  std::optional<Plan> run() {
    struct Leftover {
      double occupancy;
      int demand;
      double rate;
    };
    std::vector<Leftover> leftovers;
    for (int d = 0; d < std::ssize(problem_.demands); ++d) {
      // Whole devices take the rate until what is left of it fits on one.
      for (double rate = problem_.demands[d].rate; rate > problem_.demands[d].rate * 1e-9;) {
        auto device = open(d, rate);
        if (!device) return std::nullopt;
        if (const auto occupancy = fit(*device)) {
          leftovers.push_back({*occupancy, d, rate});
          break;
        }
        Turn& turn = device->slices[0].turns[0];
        turn.rate = std::min(rate, rounds_.saturated_rate(turn, memory_of(*device)));
        rate -= turn.rate;
        if (!fit(*device)) return std::nullopt;
        devices_.push_back(std::move(*device));
      }
    }
    const size_t saturated = devices_.size();
    std::ranges::stable_sort(leftovers, std::greater(), &Leftover::occupancy);
    for (const auto& [occupancy, demand, rate] : leftovers) {
      if (merge(saturated, demand, rate)) continue;
      auto device = open(demand, rate);
      if (!device || !fit(*device)) return std::nullopt;
      devices_.push_back(std::move(*device));
    }
    return rounds_.plan(devices_);
  }

 private:
  double memory_of(const RoundDevice& device) const {
    return device.room.slice_memory_mib(device.slices[0].units);
  }
  std::optional<double> fit(RoundDevice& device) const {
    return rounds_.fit(device.slices[0], memory_of(device));
  }

  // The first free device that can run the demand, with that rate on it.
  std::optional<RoundDevice> open(int demand, double rate) const {
    for (int spec = 0; spec < std::ssize(problem_.input.devices); ++spec) {
      const std::vector<int> sizes = rounds_.sizes(spec, demand);
      auto device = rounds_.open(devices_, spec);
      if (!device || sizes.empty()) continue;
      const Turn turn = rounds_.turn(spec, sizes.back(), demand, rate);
      device->slices.push_back({sizes.back(), {turn}});
      if (rounds_.saturated_rate(turn, memory_of(*device)) > 0) return device;
    }
    return std::nullopt;
  }

  // Best fit: into the device that comes out fullest.
  bool merge(size_t first, int demand, double rate) {
    std::optional<std::pair<size_t, RoundDevice>> best;
    double fullest = 0;
    for (size_t i = first; i < devices_.size(); ++i) {
      RoundDevice trial = devices_[i];
      RoundSlice& slice = trial.slices[0];
      if (!slice.turns.emplace_back(rounds_.turn(trial.spec, slice.units, demand, rate)).curve) {
        continue;
      }
      const auto occupancy = fit(trial);
      if (occupancy && *occupancy > fullest) best.emplace(i, trial), fullest = *occupancy;
    }
    if (best) devices_[best->first] = std::move(best->second);
    return best.has_value();
  }

  const Problem& problem_;
  Rounds rounds_;
  std::vector<RoundDevice> devices_;
};

}  // namespace

std::optional<Plan> plan_sbp(const Problem& problem) { return SquishyPacker(problem).run(); }

}  // namespace cotenant::planner
