#pragma once

#include "graph/axis_map.h"

// The pieces that operators' AxisMaps are made of.
namespace cotenant::graph {

Labels numbered(size_t count, size_t first = 0);

// The last labels of a tensor of rank `whole`, for an input that is broadcast to it.
Labels aligned(size_t rank, size_t whole);

// Only the axes before `first_across` are kept apart.
Labels leading(size_t rank, size_t first_across = 1);

Labels except(size_t rank, const std::vector<size_t>& across);
Labels part(const Labels& labels, size_t first, size_t end = SIZE_MAX);
Labels operator+(Labels a, const Labels& b);

// Every output has the axes of the first input, and the other inputs are parameters.
AxisMap alike(const Step& step, const Labels& labels);

// The same, where the axes that are worked along keep their lengths.
AxisMap in_place(const Step& step, const Labels& labels);

}  // namespace cotenant::graph
