#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

#include "util/time.h"

namespace cotenant::sim {

// When each of a fixed set of actors next acts. It is a tournament tree, in which an actor's time
// can be moved, so no stale event is ever left to discard. At equal times the lower number is
// first.
class Agenda {
 public:
  struct Entry {
    Time time = kNever;
    size_t actor = 0;
  };

  explicit Agenda(size_t actors) : leaves_(std::bit_ceil(actors)), tree_(2 * leaves_) {}

  const Entry& first() const { return tree_[1]; }

  void set(size_t actor, Time time) {
    size_t node = leaves_ + actor;
    if (tree_[node].time == time) return;
    tree_[node] = {time, actor};
    for (node /= 2; node > 0; node /= 2) {
      tree_[node] = tree_[2 * node + (tree_[2 * node + 1].time < tree_[2 * node].time ? 1 : 0)];
    }
  }

 private:
  size_t leaves_;
  std::vector<Entry> tree_;
};

}  // namespace cotenant::sim
