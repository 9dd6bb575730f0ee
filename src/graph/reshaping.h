#pragma once

#include "graph/step.h"

// The operators whose result takes its shape from a tensor's elements.
namespace cotenant::graph {

// Reshape, Flatten, Expand, Tile, ConstantOfShape and Range.
bool is_reshaping(std::string_view op);

Dims new_shape(const Step& step);

// Says where the rows lie in an output that has its new shape, or ends the proof.
void reshape_rows(const Step& step, Value& output);

}  // namespace cotenant::graph
