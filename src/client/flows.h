#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "client/target.h"
#include "policy/arrivals.h"

// Open-loop traffic to several models at once.
namespace cotenant::client {

// One model's traffic. Every request is sent as often as every other, and each pass through them
// has a new order, since a file that is sorted by size would otherwise send its large ones in a
// row.
struct Flow {
  Arrivals arrivals;
  Duration length;
  std::vector<const std::string*> requests;  // From serialised(). Not empty.
  uint64_t seed = 1;
};

// One request that has been answered, or has timed out.
struct Exchange {
  size_t flow;
  Time due;          // From the start of the sending.
  Duration latency;  // From when it was due.
};

// Returns when all that were sent are answered. Once `should_stop` is true, no more are sent.
void send_flows(const Target& target, std::span<const Flow> flows, Duration timeout,
                const std::function<void(const Exchange&, const Response&)>& answered,
                const std::function<bool()>& should_stop);

}  // namespace cotenant::client
