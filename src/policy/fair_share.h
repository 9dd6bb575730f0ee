#pragma once

#include <span>
#include <vector>

namespace cotenant {

// Cuts the largest loads to one level, so that all add up to no more than `total`.
void level_loads(std::vector<double>& loads, double total);

// A job's claim on the units that training has.
struct JobClaim {
  double runnable = 1;  // The threads that it would keep busy.
  double served = 0;    // The unit-seconds that it has been given.
};

// A run of the shared units. A count of zero means that it waits for its turn.
struct UnitRange {
  int first = 0;
  int count = 0;
  bool operator==(const UnitRange&) const = default;
};

// Divides units among jobs, so that having more threads wins a job nothing that another could use.
// Each gets an equal number or all that it can use, and whoever has been served least gets the odd
// ones. Where all can have what they want, and for jobs that hardly run, nothing is divided.
std::vector<UnitRange> divide_units(int units, std::span<const JobClaim> jobs);

}  // namespace cotenant
