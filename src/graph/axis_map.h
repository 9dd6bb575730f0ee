#pragma once

#include "graph/step.h"

namespace cotenant::graph {

// One for each axis of a tensor, as in an einsum.
using Labels = std::vector<int>;

// The label of an axis that an operator works along, or makes.
inline constexpr int kAcross = -1;

// How an operator relates its inputs' axes to its outputs'. Along axes with one label it does the
// same thing at each index, and reads nothing at any other.
struct AxisMap {
  std::vector<Labels> inputs;   // Further inputs, and any with no labels, are read as a whole.
  std::vector<Labels> outputs;  // Nothing is known of further outputs.

  // Unless it is set, axes of length 1 are broadcast. If set, this input's lengths are the
  // outputs'.
  std::optional<size_t> leader;

  // Of the first output's kAcross axes, where ONNX's inference would not find them.
  std::map<size_t, Dim> lengths;

  // From this one on, inputs hold lengths that the map has accounted for.
  size_t first_size_input = SIZE_MAX;
};

// Gives up on an operator that it does not know.
AxisMap axis_map_of(const Step& step);

// That of an elementwise operator.
AxisMap broadcasting(const Step& step);

// Sets the outputs' shapes.
void map_shapes(const Step& step, const AxisMap& map, std::span<Value> outputs);

// Says where the rows lie in the outputs, or ends the proof.
void map_rows(const Step& step, const AxisMap& map, std::span<Value> outputs);

}  // namespace cotenant::graph
