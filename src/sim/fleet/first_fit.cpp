#include "sim/fleet/first_fit.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace cotenant::fleet {

bool FirstFit::may_share(Kind kind) const {
  return shares_ == Shares::kEverything ||
         (shares_ == Shares::kInference && kind == Kind::kInference);
}

FirstFit::Room FirstFit::room_of(const Bookings& bookings) const {
  if (!may_share(bookings.recent.training_jobs > 0 ? Kind::kTraining : Kind::kInference)) return {};
  const double util = 1 + kRounding - bookings.mean_util;
  const double memory = 1 + kRounding - bookings.memory;
  return {util, memory, std::min(util, memory)};
}

FirstFit::Room FirstFit::need_of(const Claim& claim) {
  return {claim.load.mean, claim.memory, std::min(claim.load.mean, claim.memory)};
}

void FirstFit::offer(int gpu, const Bookings& bookings) { set(gpu, room_of(bookings)); }

void FirstFit::withdraw(int gpu) { set(gpu, {}); }

bool FirstFit::admits(const Bookings& bookings, const Claim& claim) const {
  return may_share(claim.kind) && room_of(bookings).holds(need_of(claim));
}

std::optional<int> FirstFit::choose(const Claim& claim) const {
  if (!may_share(claim.kind)) return std::nullopt;
  const Room need = need_of(claim);
  size_t node = 1;
  while (true) {
    if (tree_[node].holds(need)) {
      if (node >= leaves()) return static_cast<int>(node - leaves());
      node *= 2;
    } else {
      // Up to the nearest node that is a left child, and on to its sibling.
      node >>= std::countr_one(node);
      if (node == 0) return std::nullopt;
      ++node;
    }
  }
}

// Returns whether the node changed.
bool FirstFit::update(size_t node) {
  const Room& left = tree_[2 * node];
  const Room& right = tree_[2 * node + 1];
  const Room most{std::max(left.util, right.util), std::max(left.memory, right.memory),
                  std::max(left.both, right.both)};
  return std::exchange(tree_[node], most) != most;
}

void FirstFit::set(int gpu, const Room& room) {
  if (static_cast<size_t>(gpu) >= leaves()) {
    std::vector<Room> larger(2 * std::bit_ceil(static_cast<size_t>(gpu) + 1));
    std::copy(tree_.begin() + leaves(), tree_.end(), larger.begin() + larger.size() / 2);
    tree_ = std::move(larger);
    for (size_t node = leaves() - 1; node > 0; --node) update(node);
  }
  size_t node = leaves() + gpu;
  tree_[node] = room;
  for (node /= 2; node > 0 && update(node);) node /= 2;
}

}  // namespace cotenant::fleet
