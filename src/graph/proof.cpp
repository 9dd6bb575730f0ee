#include "graph/proof.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/evaluate.h"

namespace cotenant::graph {
namespace {

using Kind = Value::Kind;

// The tensors of one graph. A body also sees those of the graphs around it.
struct Scope {
  const Graph& graph;
  const Scope* outer = nullptr;
  std::map<std::string, Value> values;

  const Value& find(const std::string& name) const {
    if (const auto own = values.find(name); own != values.end()) return own->second;
    if (const auto own = graph.constants.find(name); own != graph.constants.end())
      return own->second;
    if (outer == nullptr) give_up("reads a tensor that the graph does not make");
    return outer->find(name);
  }
};

// What holds of an If's output whichever branch is taken.
Value either(const Value& a, const Value& b, const Step& step, size_t output) {
  if (a.obstacle || b.obstacle)
    return {.kind = Kind::kUnproven, .obstacle = a.obstacle ? a.obstacle : b.obstacle};
  if (a.kind != b.kind || (a.kind != Kind::kFixed && a.kind != Kind::kRows)) give_up();
  Value merged{.kind = a.kind, .type = a.type, .axis = a.axis, .inner = a.inner};
  if (a.shape && b.shape && a.shape->size() == b.shape->size()) {
    merged.shape = a.shape;
    for (size_t axis = 0; axis < a.shape->size(); ++axis) {
      if ((*a.shape)[axis] != (*b.shape)[axis])
        (*merged.shape)[axis] = step.new_length(output << 16 | axis);
    }
  }
  if (a.has_rows() && (!merged.shape || a.axis != b.axis || a.inner != b.inner ||
                       (*a.shape)[a.axis] != (*b.shape)[b.axis])) {
    give_up("has branches of different shapes");
  }
  return merged;
}

class Walk {
 public:
  explicit Walk(Dim rows) : rows_(std::move(rows)) {}

  void through(Scope& scope) {
    for (const Node& node : scope.graph.nodes) {
      if (node.outputs.empty()) continue;
      std::vector<Value> outputs;
      try {
        Step step{.node = node, .rows = rows_, .serial = ++steps_};
        for (const std::string& input : node.inputs) {
          step.inputs.push_back(input.empty() ? nullptr : &scope.find(input));
        }
        outputs = node.bodies.empty() ? evaluate(step) : control_flow(step, scope);
        if (outputs.size() != node.outputs.size()) give_up();
      } catch (const EndOfProof& end) {
        outputs = unproven(node, end);
      }
      for (size_t i = 0; i < outputs.size(); ++i)
        scope.values[node.outputs[i]] = std::move(outputs[i]);
    }
  }

 private:
  std::vector<Value> branch(const Step& step, const char* name, const Scope& outer) {
    const auto body = step.node.bodies.find(name);
    if (body == step.node.bodies.end()) give_up();
    Scope scope{*body->second, &outer};
    through(scope);
    std::vector<Value> outputs;
    for (const std::string& output : scope.graph.outputs) outputs.push_back(scope.find(output));
    return outputs;
  }

  std::vector<Value> control_flow(const Step& step, const Scope& scope) {
    const Node& node = step.node;
    if (node.op != "If") {
      const auto is_fixed = [&](const std::string& name) {
        return name.empty() || scope.find(name).is_fixed();
      };
      if (!std::ranges::all_of(node.inputs, is_fixed) ||
          !std::ranges::all_of(node.captures, is_fixed) || !is_repeatable(node)) {
        give_up("is control flow on the data");
      }
      return std::vector<Value>(node.outputs.size());
    }
    const Value& condition = step.in(0);
    if (condition.obstacle) {
      return std::vector(node.outputs.size(),
                         Value{.kind = Kind::kUnproven, .obstacle = condition.obstacle});
    }
    if (!condition.is_fixed()) give_up("is control flow on the data or the number of rows");
    if (condition.elements == Dims{1}) return branch(step, "then_branch", scope);
    std::vector<Value> outputs = branch(step, "else_branch", scope);
    if (condition.elements == Dims{0}) return outputs;
    const std::vector<Value> others = branch(step, "then_branch", scope);
    if (others.size() != outputs.size()) give_up();
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = either(outputs[i], others[i], step, i);
    return outputs;
  }

  Dim rows_;
  uint64_t steps_ = 0;
};

// Which of the inputs' free axes are assumed to be of one length. A text's ids and its mask are,
// but ONNX Runtime does not hold a request to that.
enum class Ties { kNone, kByName, kByPosition };

using Symbols = std::vector<std::vector<uint64_t>>;

Symbols symbols_for(const Graph& graph, const std::vector<TensorSpec>& inputs, Ties ties) {
  Symbols symbols;
  for (const TensorSpec& input : inputs) {
    const std::vector<std::string>& names = graph.inputs.at(input.name).axis_names;
    std::vector<uint64_t>& own = symbols.emplace_back();
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (ties == Ties::kByName && axis < names.size() && !names[axis].empty()) {
        own.push_back(id_of("axis " + names[axis]));
      } else {
        own.push_back(id_of(ties == Ties::kByPosition ? "axis" : "input " + input.name, axis));
      }
    }
  }
  return symbols;
}

std::optional<Obstacle> attempt(const Graph& graph, const std::vector<TensorSpec>& inputs,
                                const Symbols& symbols, const std::vector<std::string>& outputs,
                                const Dim& rows) {
  Scope scope{graph};
  for (size_t i = 0; i < inputs.size(); ++i) {
    Dims shape = {rows};
    for (size_t axis = 1; axis < inputs[i].shape.size(); ++axis) {
      const int64_t length = inputs[i].shape[axis];
      shape.push_back(length < 0 ? Dim::unknown(symbols[i][axis], 1) : length);
    }
    scope.values[inputs[i].name] = {
        .kind = Kind::kRows, .type = graph.inputs.at(inputs[i].name).type, .shape = shape};
  }
  Walk(rows).through(scope);

  std::optional<Obstacle> found;
  for (const std::string& name : outputs) {
    const auto output = scope.values.find(name);
    const Value value = output != scope.values.end() ? output->second : Value();
    if (value.kind == Kind::kRows && value.axis == 0 && (*value.shape)[0] == rows) continue;
    if (found && (found->rows_interact || !value.obstacle || !value.obstacle->rows_interact))
      continue;
    found = value.obstacle
                ? *value.obstacle
                : Obstacle{fmt::format(
                      "output '{:.200}' does not have one row for each row of input", name)};
  }
  return found;
}

}  // namespace

RowProof::RowProof(const Graph& graph, std::vector<TensorSpec> inputs,
                   const std::vector<std::string>& outputs, int fixed_rows)
    : inputs_(std::move(inputs)) {
  const Dim rows = fixed_rows > 0 ? fixed_rows : Dim::rows();
  for (const Ties ties : {Ties::kNone, Ties::kByName, Ties::kByPosition}) {
    symbols_ = symbols_for(graph, inputs_, ties);
    obstacle_ = attempt(graph, inputs_, symbols_, outputs, rows);
    if (!obstacle_) break;
  }
}

bool RowProof::covers(std::span<const Tensor> request) const {
  if (obstacle_ || !std::ranges::equal(request, inputs_, {}, &Tensor::name, &TensorSpec::name))
    return false;
  std::map<uint64_t, int64_t> lengths;
  for (size_t i = 0; i < request.size(); ++i) {
    const Shape& shape = request[i].shape;
    const Shape& proven = inputs_[i].shape;
    if (shape.size() != proven.size()) return false;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      const int64_t assumed = proven[axis] >= 0
                                  ? proven[axis]
                                  : lengths.emplace(symbols_[i][axis], shape[axis]).first->second;
      if (shape[axis] != assumed || assumed < 1) return false;
    }
  }
  return true;
}

}  // namespace cotenant::graph
