#pragma once

#include <vector>

#include "sim/fleet/packer.h"

namespace cotenant::fleet {

// The published policies: the lowest-numbered GPU with room in mean utilisation and in memory.
class FirstFit : public Packer {
 public:
  enum class Shares { kNothing, kInference, kEverything };

  explicit FirstFit(Shares shares) : shares_(shares) {}

  void offer(int gpu, const Bookings& bookings) override;
  void withdraw(int gpu) override;
  bool admits(const Bookings& bookings, const Claim& claim) const override;
  std::optional<int> choose(const Claim& claim) const override;

 private:
  // The most room on any GPU below a node of the tree.
  struct Room {
    double util = -1;
    double memory = -1;
    double both = -1;  // Prunes where some GPUs lack one and the rest lack the other.

    bool operator==(const Room&) const = default;
    bool holds(const Room& need) const {
      return util >= need.util && memory >= need.memory && both >= need.both;
    }
  };

  bool may_share(Kind kind) const;
  Room room_of(const Bookings& bookings) const;
  static Room need_of(const Claim& claim);
  void set(int gpu, const Room& room);
  bool update(size_t node);
  size_t leaves() const { return tree_.size() / 2; }

  Shares shares_;
  std::vector<Room> tree_{2};  // Node n has the children 2n and 2n + 1. The GPUs are its leaves.
};

}  // namespace cotenant::fleet
