#pragma once

#include <cstdint>
#include <span>

#include "policy/planner/request_costs.h"

// The queueing estimate for requests of unequal cost, one priority level of a slice at a time.
//
// A request that finds every stream busy waits for
//
//   W = R + B
//
// R is what is left of the first of the running batches to end. B is the backlog of an M/G/1 queue
// that runs as fast as all streams together, with the work of the models whose SLOs are no longer
// than the request's own. Both distributions are computed on a grid, B by the Pollaczek-Khinchine
// formula, so a rare large request counts for what it is and not only for its variance. The request
// is late if W and its own run exceed what is left of its SLO after those that overtake it.
namespace cotenant::planner {

// Rates here are in requests a millisecond.
struct LevelLoad {
  const Demand* demand;
  const Batching* batching;
  double lone_work_ms;  // Of a request that finds no other to join.
  double rate;
  double arrival_variance;  // Over that of Poisson arrivals at this rate.
  double burst;             // Requests that arrive together.
  double flood_ms;          // If not 0, batches this long may take all the time that is free.
};

// The work that pre-empts a level, as parts of the time of all streams together.
struct HigherLevels {
  double utilisation = 0;
  double variance = 0;  // Of the work that arrives in a millisecond.
  double batch_ms = 0;

  void add(const LevelLoad& load, const Batching& batching, int streams);
};

// Nearer to saturation than this, a queue takes minutes to forget a burst.
inline constexpr double kMostUtilisation = 0.99;

// How much of another model's batch a request waits for in a round, beyond that model's load.
inline constexpr double kTurnFraction = 0.5;

// The chance that every stream is busy.
double busy_chance(double utilisation, double servers);

// Whether every load keeps its SLO. Loads are by rising SLO, those without one last. `servers` is
// the streams, or more where round robin evens out the arrivals. Adds its effort to `work`.
bool level_holds(std::span<const LevelLoad> loads, const HigherLevels& higher, int streams,
                 double servers, int64_t& work);

}  // namespace cotenant::planner
