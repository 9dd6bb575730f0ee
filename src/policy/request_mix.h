#pragma once

#include <cstddef>
#include <span>

#include "policy/profile.h"

namespace cotenant {

inline constexpr size_t kMostRequestKinds = 64;

// The front process's processor time for a small request with binary tensors.
inline constexpr double kFrontMsPerRequest = 0.03;

// Any number of requests, weighted by their `share`, as at most kMostRequestKinds kinds by rising
// size. If there are no more distinct ones than that, they stay as they are. Otherwise similar ones
// are merged, in a way that keeps the mean of rows * size, the rare large requests and the chance
// that two requests can be joined. Empty if there are no requests.
RequestMix summarize_mix(std::vector<RequestKind> requests);

// The chance that two requests of the mix can share a batch.
double join_chance(const RequestMix& mix);

double mean_rows(const RequestMix& mix);
double total_share(std::span<const RequestKind> kinds);

// By rising urgency.
enum class CostChange { kNone, kOther, kHeavier };

// How `requests`, whose shares are counts, differ from `before` by more than chance explains: in
// their mean work, or in how often two can be joined. The shares of `before` may have any sum.
CostChange mix_change(std::span<const RequestKind> before, std::span<const RequestKind> requests);

// For requests whose `size` is a count of input elements: their mix, with a row of `elements` as
// size 1. Zero stands for the median request's.
RequestMix mix_relative_to(std::vector<RequestKind> requests, double elements);

}  // namespace cotenant
