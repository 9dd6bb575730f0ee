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
    Entry winner{time, actor};
    for (; node > 1; node /= 2) {
      tree_[node] = winner;
      const Entry& rival = tree_[node ^ 1];
      const bool loses = rival.time < winner.time + Duration(node % 2);  // The left one wins a tie.
      winner.actor = loses ? rival.actor : winner.actor;
      winner.time = std::min(rival.time, winner.time);
    }
    tree_[1] = winner;
  }

 private:
  size_t leaves_;
  std::vector<Entry> tree_;
};

}  // namespace cotenant::sim
