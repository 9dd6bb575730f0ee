#pragma once

#include "graph/step.h"

namespace cotenant::graph {

// Follows the arithmetic with which exporters build shapes. Gives the elements of a step's first
// output, whose type and shape are known, if it is small and comes from other such tensors.
std::optional<Dims> compute_elements(const Step& step, const Value& output);

}  // namespace cotenant::graph
