#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "sim/fleet/trace.h"

namespace cotenant::fleet {

// GPUs sorted into rows by free utilisation and columns by free memory, so that finding a close fit
// takes the same time in a fleet of any size. Free utilisation is negative on an overbooked GPU.
class RoomGrid {
 public:
  static constexpr int kSteps = 63;  // To a whole GPU.
  static constexpr int kRows = 2 * kSteps + 1;
  static constexpr int kColumns = kSteps + 1;

  static int row_of(double util) { return step_of(1 + util, kRows); }
  static int column_of(double memory) { return step_of(memory, kColumns); }

  void insert(int gpu, double free_util, double free_memory);
  void erase(int gpu);

  // A GPU of the row for which `fits` holds, from the lowest column in [first, end) that has one.
  // It gives up after about `tries` GPUs. Returns the GPU and its column, or -1 for both.
  template <typename Predicate>
  std::pair<int, int> find(int row, int first, int end, int tries, Predicate fits) const {
    constexpr int kTriesInCell = 4;
    for (uint64_t columns = filled_[row] >> first << first; columns != 0 && tries > 0;
         columns &= columns - 1) {
      const int column = std::countr_zero(columns);
      if (column >= end) break;
      const std::vector<int>& cell = cells_[row * kColumns + column];
      const int count = std::min<int>(cell.size(), kTriesInCell);
      for (int i = 0; i < count; ++i) {
        if (fits(cell[i])) return {cell[i], column};
      }
      tries -= count;
    }
    return {-1, -1};
  }

 private:
  struct Place {
    int cell = -1;
    int index = 0;
  };

  static int step_of(double value, int count) {
    return static_cast<int>(std::clamp((value + kRounding) * kSteps, 0.0, count - 1.0));
  }

  std::vector<std::vector<int>> cells_{size_t{kRows} * kColumns};
  std::array<uint64_t, kRows> filled_{};  // A bit for each cell that is not empty.
  std::vector<Place> places_;
};

}  // namespace cotenant::fleet
