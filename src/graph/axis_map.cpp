#include "graph/axis_map.h"

#include <algorithm>

namespace cotenant::graph {
namespace {

// Calls `visit(input, axis)` for each input's axis that has the label.
template <typename Visit>
void for_each_axis(const Step& step, const AxisMap& map, int label, const Visit& visit) {
  for (size_t input = 0; input < map.inputs.size(); ++input) {
    const Labels& labels = map.inputs[input];
    if (!step.has(input) || labels.empty()) continue;
    if (labels.size() != step.rank(input)) give_up();
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (labels[axis] == label) visit(input, axis);
    }
  }
}

Dim length_of(const Step& step, const AxisMap& map, int label) {
  std::optional<Dim> length;
  for_each_axis(step, map, label, [&](size_t input, size_t axis) {
    const Dim& own = step.shape(input)[axis];
    if (!map.leader) {
      length = broadcast(length.value_or(1), own);
    } else if (!length || input == *map.leader) {
      length = own;
    }
  });
  if (!length) give_up();
  return *length;
}

// The first input that has rows. All such must have them under one label, laid out alike.
size_t source_of_rows(const Step& step, const AxisMap& map) {
  std::optional<size_t> first;
  for (size_t input = 0; input < step.inputs.size(); ++input) {
    if (!step.has(input) || step.in(input).is_fixed()) continue;
    const Value& value = step.in(input);
    if (value.kind == Value::Kind::kSizes && input >= map.first_size_input) continue;
    if (value.kind != Value::Kind::kRows) rows_interact("computes with the number of rows");
    if (input >= map.inputs.size() || value.axis >= map.inputs[input].size()) rows_interact();
    const int label = map.inputs[input][value.axis];
    if (label == kAcross) rows_interact();
    if (!first) first = input;
    const Value& other = step.in(*first);
    if (label != map.inputs[*first][other.axis]) rows_interact();
    if (value.inner != other.inner || step.shape(input)[value.axis] != (*other.shape)[other.axis]) {
      give_up("has inputs whose rows may not line up");
    }
  }
  if (!first) rows_interact("computes with the number of rows");
  return *first;
}

}  // namespace

void map_shapes(const Step& step, const AxisMap& map, std::span<Value> outputs) {
  for (size_t i = 0; i < std::min(outputs.size(), map.outputs.size()); ++i) {
    const Labels& labels = map.outputs[i];
    const std::optional<Dims>& inferred = outputs[i].shape;
    Dims shape;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (labels[axis] != kAcross) {
        shape.push_back(length_of(step, map, labels[axis]));
      } else if (i == 0 && map.lengths.contains(axis)) {
        shape.push_back(map.lengths.at(axis));
      } else if (inferred && inferred->size() == labels.size()) {
        shape.push_back((*inferred)[axis]);
      } else {
        shape.push_back(step.new_length(i * labels.size() + axis));
      }
    }
    outputs[i].shape = std::move(shape);
  }
}

void map_rows(const Step& step, const AxisMap& map, std::span<Value> outputs) {
  const size_t source = source_of_rows(step, map);
  const int label = map.inputs[source][step.in(source).axis];
  for_each_axis(step, map, label, [&](size_t input, size_t axis) {
    const Value& value = step.in(input);
    if (value.has_rows() && value.axis == axis) return;
    if (map.leader || step.shape(input)[axis] != 1) give_up("may treat rows by their place");
  });
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (step.node.outputs[i].empty()) continue;
    if (i >= map.outputs.size()) give_up("has an output that the proof does not follow");
    const Labels& labels = map.outputs[i];
    if (std::ranges::count(labels, label) != 1) rows_interact();
    Value& output = outputs[i];
    output.kind = Value::Kind::kRows;
    output.axis = std::ranges::find(labels, label) - labels.begin();
    output.inner = step.in(source).inner;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (axis != output.axis && (*output.shape)[axis].varies()) {
        rows_interact("computes with the number of rows");
      }
    }
  }
}

}  // namespace cotenant::graph
