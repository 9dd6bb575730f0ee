#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policy/planner/planner.h"
#include "verify/local_server.h"
#include "verify/tally.h"

// Sends a server the traffic that its plan was made for, and then more or less of it.
namespace cotenant::verify {

// What the plan says of one model or pipeline, under the traffic that it is sent.
struct Promise {
  ModelSpec spec;   // Its rate is the mean of its arrivals, if it has those.
  double goal = 0;  // The attainment that counts as holding.
  double attainment = 1;
  double tail_ms = 0;
};

struct Trial {
  double load = 1;             // The factor on every rate.
  std::vector<Tally> tallies;  // One for each promise.
  Verdict verdict = Verdict::kHeld;
};

struct Verification {
  std::vector<Promise> promises;
  std::vector<Trial> trials;          // The first is at the planned rates.
  bool cuts_logs = false;             // Only the busiest stretch of the request logs was sent.
  std::vector<std::string> not_sent;  // The models and pipelines that reach another server.

  // Whether the planned rates held, or fell short only within the interval.
  bool holds() const { return trials.front().verdict != Verdict::kMissed; }

  // The highest load of a trial that held, and the lowest of one that did not.
  std::optional<double> highest_held() const;
  std::optional<double> lowest_missed() const;
};

// Sends for about `length` in all. The server must have started. Throws InputError if a model
// refuses its inputs.
Verification verify_plan(const LocalServer& server, const PlanInput& input, const Plan& plan,
                         Duration length);

}  // namespace cotenant::verify
