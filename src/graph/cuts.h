#pragma once

#include "graph/step.h"

namespace cotenant::graph {

// What a Slice node takes of one axis.
struct Cut {
  size_t axis;
  Dim of;  // The axis's length before.
  Dim start;
  Dim end;
  Dim step;

  // Whether the axis is left as it is.
  bool is_whole() const;

  // The first index taken, and how many. Nothing unless all are constants.
  std::optional<std::pair<int64_t, int64_t>> range() const;

  Dim length() const;
};

std::vector<Cut> cuts_of(const Step& slice);

}  // namespace cotenant::graph
