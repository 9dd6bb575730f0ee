#include "graph/reshaping.h"

#include <algorithm>

namespace cotenant::graph {
namespace {

// As a length. An element that may be negative could mean something else.
Dim as_length(const Dim& element) {
  return element.is_at_least(0) ? element : Dim::derived(id_of("as length"), {element}, 0);
}

Dims reshaped(const Step& step) {
  Dims shape = step.list("shape", 1).value_or(Dims());
  std::optional<size_t> rest;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& length = shape[axis];
    if (length == -1) {
      rest = axis;
      length = 1;
    } else if (length == 0 && step.integer("allowzero", 0) == 0) {
      if (axis >= step.rank(0)) give_up();
      length = step.shape(0)[axis];
    } else if (!length.is_at_least(0)) {
      length = Dim::derived(id_of("reshaped", step.serial), {length}, 0);
    }
  }
  if (!rest) return shape;
  if (!step.in(0).shape) {
    shape[*rest] = step.new_length(0);
    return shape;
  }
  Dim all = product(step.shape(0));
  Dim others = product(shape);
  if (exact_quotient(all, Dim::rows()) && exact_quotient(others, Dim::rows())) {
    all = *exact_quotient(all, Dim::rows());
    others = *exact_quotient(others, Dim::rows());
  }
  shape[*rest] = exact_quotient(all, others).value_or(Dim::derived(id_of("Div"), {all, others}, 0));
  return shape;
}

Dims flattened(const Step& step) {
  const Dims& shape = step.shape(0);
  const bool is_all = step.integer("axis", 1) == std::ssize(shape);
  const size_t axis = is_all ? shape.size() : step.axis(1, shape.size());
  return {product(shape, 0, axis), product(shape, axis)};
}

Dims expanded(Dims shape, const Dims& target) {
  if (target.size() > shape.size()) shape.insert(shape.begin(), target.size() - shape.size(), 1);
  for (size_t i = 0; i < target.size(); ++i) {
    Dim& length = shape[shape.size() - target.size() + i];
    // Against a constant, the number of rows would be lost from sight.
    if (target[i].varies() && length != 1 && length != target[i]) give_up();
    length = broadcast(length, as_length(target[i]));
  }
  return shape;
}

Dims tiled(Dims shape, const Dims& repeats) {
  if (repeats.size() != shape.size()) give_up();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] * as_length(repeats[axis]);
  return shape;
}

Dim range_length(const Dim& start, const Dim& limit, const Dim& delta) {
  Dim span = limit + start * -1;
  if (span.is_at_least(0) && delta == 1) return span;
  if (span.constant() && span.is_at_least(1) && delta.constant() && delta.is_at_least(1)) {
    return (*span.constant() - 1) / *delta.constant() + 1;
  }
  return Dim::derived(id_of("Range"), {start, limit, delta}, 0);
}

// In row-major order a tensor is outer * rows * inner elements, whatever its shape. The rows lie on
// the new axis that holds that middle factor whole.
void find_rows(const Step& step, Value& output) {
  const Value& input = step.in(0);
  const Dims& from = *input.shape;
  const Dims& to = *output.shape;
  const Dim inner = input.inner * product(from, input.axis + 1);
  const Dim outer = product(from, 0, input.axis) *
                    exact_quotient(from[input.axis], step.rows * input.inner).value();
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const std::optional<Dim> each = exact_quotient(to[axis], step.rows);
    const Dim before = product(to, 0, axis);
    const Dim after = product(to, axis + 1);
    if (!each || each->varies() || before.varies() || after.varies()) continue;
    // Either side settles it, since the number of elements stays the same.
    std::optional<Dim> within = exact_quotient(inner, after);
    if (!within || !exact_quotient(*each, *within)) {
      const std::optional<Dim> ahead = exact_quotient(outer, before);
      within = ahead ? exact_quotient(*each, *ahead) : std::nullopt;
    }
    if (!within) continue;
    output.axis = axis;
    output.inner = *within;
    return;
  }
  give_up("may move elements from one row to another");
}

// Expand and Tile leave an input's rows where they are.
void keep_rows(const Step& step, Value& output) {
  const Value& input = step.in(0);
  const Dims& shape = *output.shape;
  output.axis = input.axis + shape.size() - input.shape->size();
  output.inner = input.inner;
  if (step.node.op == "Expand" && step.rank(0) - input.axis <= step.elements(1).size()) {
    const Dims& target = step.elements(1);
    const Dim& asked = target[target.size() - (step.rank(0) - input.axis)];
    if (asked != 1 && asked != (*input.shape)[input.axis]) give_up();
  }
  if (shape[output.axis] != (*input.shape)[input.axis]) rows_interact("repeats the whole batch");
}

// What is fixed, and repeated for each row, is what each row has alone.
void make_rows(const Step& step, Value& output) {
  const Dims& shape = *output.shape;
  output.axis = std::ranges::find_if(shape, &Dim::varies) - shape.begin();
  if (output.axis == shape.size()) give_up();
  const std::optional<Dim> each = exact_quotient(shape[output.axis], step.rows);
  if (!each || each->varies()) rows_interact("computes with the number of rows");
  output.inner = *each;
}

void number_rows(const Step& step, Value& output) {
  if (step.elements(0) != Dims{0} || step.elements(1) != Dims{step.rows} ||
      step.elements(2) != Dims{1} || !output.is_index()) {
    rows_interact("computes with the number of rows");
  }
  output.kind = Value::Kind::kRowNumbers;
  output.stride = 1;
  output.below = 1;
}

}  // namespace

bool is_reshaping(std::string_view op) {
  return op == "Reshape" || op == "Flatten" || op == "Expand" || op == "Tile" ||
         op == "ConstantOfShape" || op == "Range";
}

Dims new_shape(const Step& step) {
  const std::string& op = step.node.op;
  if (op == "Reshape") return reshaped(step);
  if (op == "Flatten") return flattened(step);
  if (op == "Expand") return expanded(step.shape(0), step.elements(1));
  if (op == "Tile") return tiled(step.shape(0), step.elements(1));
  if (op == "ConstantOfShape") return expanded({}, step.elements(0));
  return {range_length(product(step.elements(0)), product(step.elements(1)),
                       product(step.elements(2)))};
}

void reshape_rows(const Step& step, Value& output) {
  const std::string& op = step.node.op;
  if (op == "Range") return number_rows(step, output);
  const Value::Kind kind = op == "ConstantOfShape" ? Value::Kind::kFixed : step.in(0).kind;
  const bool keeps_order = op == "Reshape" || op == "Flatten";
  if (kind == Value::Kind::kRows) {
    keeps_order ? find_rows(step, output) : keep_rows(step, output);
  } else if (kind == Value::Kind::kFixed && !keeps_order) {
    make_rows(step, output);
  } else {
    rows_interact("computes with the number of rows");
  }
  output.kind = Value::Kind::kRows;
  for (size_t axis = 0; axis < output.shape->size(); ++axis) {
    if (axis != output.axis && (*output.shape)[axis].varies()) {
      rows_interact("computes with the number of rows");
    }
  }
}

}  // namespace cotenant::graph
