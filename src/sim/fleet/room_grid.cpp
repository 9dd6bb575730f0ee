#include "sim/fleet/room_grid.h"

#include <utility>

namespace cotenant::fleet {

void RoomGrid::insert(int gpu, double free_util, double free_memory) {
  if (static_cast<size_t>(gpu) >= places_.size()) places_.resize(gpu + 1);
  const int row = row_of(free_util);
  const int column = column_of(free_memory);
  const int cell = row * kColumns + column;
  if (places_[gpu].cell == cell) return;
  erase(gpu);
  places_[gpu] = {cell, static_cast<int>(cells_[cell].size())};
  cells_[cell].push_back(gpu);
  filled_[row] |= uint64_t{1} << column;
}

void RoomGrid::erase(int gpu) {
  if (static_cast<size_t>(gpu) >= places_.size() || places_[gpu].cell < 0) return;
  const Place place = std::exchange(places_[gpu], {});
  std::vector<int>& cell = cells_[place.cell];
  const int last = cell.back();
  cell.pop_back();
  if (last != gpu) {
    cell[place.index] = last;
    places_[last].index = place.index;
  }
  if (cell.empty()) filled_[place.cell / kColumns] &= ~(uint64_t{1} << place.cell % kColumns);
}

}  // namespace cotenant::fleet
