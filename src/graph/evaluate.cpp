#include "graph/evaluate.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/arithmetic.h"
#include "graph/axis_map.h"
#include "graph/families.h"
#include "graph/inference.h"
#include "graph/reshaping.h"

namespace cotenant::graph {
namespace {

using Kind = Value::Kind;

bool any_input(const Step& step, std::initializer_list<Kind> kinds) {
  return std::ranges::any_of(step.inputs, [&](const Value* input) {
    return input != nullptr && std::ranges::count(kinds, input->kind) > 0;
  });
}

void set_elements(Value& value, Dims elements) {
  value.kind = std::ranges::any_of(elements, &Dim::varies) ? Kind::kSizes : Kind::kFixed;
  if (value.is_index() && elements == Dims(elements.size(), 0)) value.below = 1;
  value.elements = std::move(elements);
}

// Shape and Size.
Value measured(const Step& step) {
  Value output{.type = kInt64};
  if (!step.in(0).shape && step.in(0).is_fixed()) return output;
  const Dims& shape = step.shape(0);
  const auto bound = [&](const char* attribute, int64_t usual) {
    const int64_t axis = step.integer(attribute, usual);
    return shape.begin() +
           std::clamp<int64_t>(axis < 0 ? axis + std::ssize(shape) : axis, 0, std::ssize(shape));
  };
  const auto first = bound("start", 0);
  const Dims lengths(first, std::max(first, bound("end", std::ssize(shape))));
  if (std::ssize(lengths) > kMostElements) give_up();
  const bool is_shape = step.node.op == "Shape";
  output.shape = is_shape ? Dims{std::ssize(lengths)} : Dims();
  set_elements(output, is_shape ? lengths : Dims{product(shape)});
  return output;
}

void find_shapes(const Step& step, std::span<Value> outputs) {
  if (is_reshaping(step.node.op)) {
    outputs[0].shape = new_shape(step);
  } else {
    map_shapes(step, axis_map_of(step), outputs);
  }
}

void find_rows(const Step& step, std::span<Value> outputs) {
  if (is_reshaping(step.node.op)) {
    reshape_rows(step, outputs[0]);
  } else {
    map_rows(step, axis_map_of(step), outputs);
  }
}

std::optional<Dim> bound_of(const Step& step, const Value& output) {
  const std::string& op = step.node.op;
  if (!output.is_index()) return std::nullopt;
  if (only_moves(op) || op == "Cast") return step.in(0).below;
  if (op == "Add" && step.in(1).below == Dim(1)) return step.in(0).below;
  if (op == "Add" && step.in(0).below == Dim(1)) return step.in(1).below;
  if (op == "Range" && step.in(0).elements == Dims{0} && step.in(2).elements == Dims{1} &&
      step.in(1).elements) {
    return product(step.elements(1));
  }
  if ((op == "ArgMax" || op == "ArgMin") && step.in(0).shape)
    return step.shape(0)[step.axis(0, step.rank(0))];
  return std::nullopt;
}

// Whether indices pick, for each row, from that row of the data and no other.
bool picks_own_row(const Step& step) {
  const Value& data = step.in(0);
  const Value& indices = step.in(1);
  if (data.kind != Kind::kRows || (*data.shape)[data.axis] != step.rows * data.inner) return false;
  if (indices.kind == Kind::kCoordinates) {
    return step.node.op != "Gather" && data.axis == 0 && data.inner == 1;
  }
  const bool is_along_rows = step.node.op == "Gather" ? step.axis(0, step.rank(0)) == data.axis
                                                      : data.axis == 0 && step.shape(1).back() == 1;
  const Dim& below = indices.below.value();
  return indices.kind == Kind::kRowNumbers && is_along_rows && indices.stride == data.inner &&
         (below == data.inner || (below.constant() && data.inner.is_at_least(*below.constant())));
}

// Exporters write x[arange(rows), ...] as a gather along the batch axis. Row numbers are moved as
// rows are, and may be used for that alone.
void follow_row_numbers(const Step& step, std::span<Value> outputs) {
  const std::string& op = step.node.op;
  const size_t at =
      std::ranges::find_if(
          step.inputs,
          [](const Value* input) { return input != nullptr && input->kind >= Kind::kRowNumbers; }) -
      step.inputs.begin();
  const Value& numbers = step.in(at);
  Value as_rows = numbers;
  as_rows.kind = Kind::kRows;
  Step plain = step;
  plain.inputs[at] = &as_rows;
  Value& output = outputs[0];

  if ((op == "Gather" || op == "GatherND") && at == 1 && step.integer("batch_dims", 0) == 0) {
    if (!picks_own_row(step)) give_up("may read another row");
    const Value table{.type = step.in(0).type, .shape = step.in(0).shape};
    plain.inputs[0] = &table;
    return find_rows(plain, outputs);
  }
  if (numbers.kind != Kind::kRowNumbers || !output.is_index())
    give_up("may treat rows by their place");
  const bool has_no_offset = numbers.below == Dim(1);
  output.stride = numbers.stride;
  output.below = numbers.below;
  Kind kind = Kind::kRowNumbers;
  if (op == "Mul" && has_no_offset && step.in(1 - at).is_fixed() &&
      step.elements(1 - at).size() == 1) {
    output.stride = numbers.stride * step.elements(1 - at)[0];
  } else if (op == "Add" && step.in(1 - at).below &&
             (has_no_offset || step.in(1 - at).below == Dim(1))) {
    output.below = *numbers.below * *step.in(1 - at).below;
  } else if (op == "Concat" && at == 0 && has_no_offset && numbers.stride == 1 &&
             step.axis(0, step.rank(0)) + 1 == step.rank(0) && step.shape(0).back() == 1) {
    kind = Kind::kCoordinates;
  } else if (at != 0 || !(only_moves(op) || op == "Cast")) {
    rows_interact("treats rows by their place");
  }
  find_rows(plain, outputs);
  output.kind = kind;
}

std::vector<Value> evaluate_fixed(const Step& step) {
  std::vector<Value> outputs = infer_outputs(step);
  try {
    find_shapes(step, outputs);
  } catch (const EndOfProof&) {
    // Whatever it does, it does the same for every batch, and ONNX may know its shapes.
    return outputs;
  }
  return outputs;
}

std::vector<Value> evaluate_known(const Step& step) {
  if (step.node.op == "Shape" || step.node.op == "Size") return {measured(step)};
  const bool is_fixed = std::ranges::all_of(
      step.inputs, [](const Value* input) { return input == nullptr || input->is_fixed(); });
  std::vector<Value> outputs = is_fixed ? evaluate_fixed(step) : infer_outputs(step);
  if (!is_fixed) find_shapes(step, outputs);
  Value& first = outputs[0];
  if (first.type == kUnknownType && step.has(0) && step.node.op.starts_with("com.microsoft.")) {
    first.type = step.in(step.node.op.ends_with("EmbedLayerNormalization") ? 2 : 0).type;
  }
  if (any_input(step, {Kind::kRowNumbers, Kind::kCoordinates})) {
    follow_row_numbers(step, outputs);
    return outputs;
  }
  first.below = bound_of(step, first);
  if (std::optional<Dims> elements = compute_elements(step, first)) {
    set_elements(first, *std::move(elements));
  } else if (!is_fixed) {
    find_rows(step, outputs);
  } else if (small_shape(first.shape)) {
    first.elements.emplace();
    for (int64_t i = 0; i < *product(*first.shape).constant(); ++i) {
      first.elements->push_back(Dim::unknown(id_of("element", step.serial) + i, -1));
    }
  }
  return outputs;
}

// Of two obstacles, one that shows rows to interact says more.
std::shared_ptr<const Obstacle> inherited_obstacle(const Step& step) {
  std::shared_ptr<const Obstacle> found;
  for (const Value* input : step.inputs) {
    if (input == nullptr || !input->obstacle) continue;
    if (!found || (input->obstacle->rows_interact && !found->rows_interact))
      found = input->obstacle;
  }
  const bool needs_only_shape = step.node.op == "Shape" && step.has(0) && step.in(0).shape;
  return needs_only_shape ? nullptr : found;
}

}  // namespace

std::vector<Value> unproven(const Node& node, const EndOfProof& end) {
  const auto obstacle = std::make_shared<const Obstacle>(
      fmt::format("{} '{:.200}' {}", node.op, node.name, end.reason), end.rows_interact);
  return std::vector(node.outputs.size(), Value{.kind = Kind::kUnproven, .obstacle = obstacle});
}

bool is_repeatable(const Node& node) {
  if (node.op.starts_with("Random") || node.op == "Bernoulli" || node.op == "Multinomial")
    return false;
  const bool is_standard =
      node.op.find('.') == std::string::npos || node.op.starts_with("ai.onnx.ml.");
  if (!is_standard && !node.op.starts_with("com.microsoft.")) return false;
  return std::ranges::all_of(node.bodies, [](const auto& body) {
    return std::ranges::all_of(body.second->nodes, [](const Node& inner) {
      return inner.op != "Dropout" && is_repeatable(inner);
    });
  });
}

std::vector<Value> evaluate(const Step& given) {
  Step step = given;
  const Node& node = step.node;
  // CastLike reads only the type of its second input.
  const Value type_only{.type = step.has(1) ? step.in(1).type : kUnknownType};
  if (node.op == "CastLike" && step.has(1)) step.inputs[1] = &type_only;

  std::vector<Value> outputs;
  if (const auto obstacle = inherited_obstacle(step)) {
    outputs.assign(node.outputs.size(), {.kind = Kind::kUnproven, .obstacle = obstacle});
  } else {
    try {
      const bool drops = node.op == "Dropout" && step.has(2) && step.in(2).elements != Dims{0};
      if (drops || !is_repeatable(node)) give_up("is not known to keep rows apart");
      return evaluate_known(step);
    } catch (const EndOfProof& end) {
      outputs = unproven(node, end);
    }
  }
  // Exporters compute the largest of some indices only to learn the shape that they broadcast to.
  const auto has_shape = [](const Value* input) { return input == nullptr || input->shape; };
  if (is_elementwise(node.op) && std::ranges::all_of(step.inputs, has_shape)) {
    map_shapes(step, broadcasting(step), outputs);
  }
  return outputs;
}

}  // namespace cotenant::graph
