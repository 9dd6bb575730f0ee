#pragma once

#include <map>
#include <optional>
#include <vector>

#include "policy/planner/packer.h"

namespace cotenant::planner {

// Looks for a packing on few devices. It empties the least used device and a few others, packs
// their work again at shaken prices, and keeps the result if the work is more concentrated than
// before. In time the least used device comes out empty.
class Search {
 public:
  Search(const std::vector<DeviceSpec>& devices, const std::vector<SliceType>& slice_types,
         std::vector<Demand> demands);
  Search(const Search&) = delete;  // Bins point into it.

  const std::vector<Demand>& demands() const { return demands_; }
  int devices() const { return static_cast<int>(packing_.size()); }

  // Packs all demands, and searches until they are on `goal` devices that exist or `work` is spent.
  // Returns whether they are on devices that exist.
  bool shrink(int goal, int64_t work);

  // Raises all rates by the largest factor, up to `most`, that it can fit on `devices`.
  void widen(double most, int devices, int64_t work);

  // Replaces some demands, by index, and packs their devices again. It gives up the widening before
  // it takes another device. Returns what shrink() does.
  bool revise(const std::map<int, Demand>& changed, int64_t work);

  // Sets the caps that let each slice take the most beyond its rates.
  Packing finished() const;

 private:
  struct Score {
    int missing = 0;  // Devices beyond those that exist.
    int devices = 0;
    double scatter = 0;
    auto operator<=>(const Score&) const = default;
  };

  Score score(const Packing& packing) const;
  bool complete(Packing& packing, const std::vector<double>& prices, double exploration,
                size_t most);
  std::optional<Bin> next_bin(const Packing& packing, std::vector<double>& left,
                              const std::vector<double>& prices, double exploration);
  void try_change();
  void scale_rates(double factor);

  const std::vector<DeviceSpec>& devices_;
  std::vector<Demand> demands_;
  Packer packer_;
  Sampler random_{1};
  Packing packing_;
  double scale_ = 1;  // Of the rates, by widening.
};

}  // namespace cotenant::planner
