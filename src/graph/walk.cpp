#include "graph/walk.h"

#include <algorithm>

#include "graph/evaluate.h"

namespace cotenant::graph {
namespace {

using Kind = Value::Kind;

// The tensors of one graph. A body also sees those of the graphs around it.
struct Scope {
  const Graph& graph;
  const Scope* outer = nullptr;
  Values values;
  bool is_sure_to_run = true;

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
  Walk(Dim rows, Visitor visit) : rows_(std::move(rows)), visit_(std::move(visit)) {}

  void through(Scope& scope) {
    for (const Node& node : scope.graph.nodes) {
      if (node.outputs.empty()) continue;
      std::vector<Value> outputs;
      try {
        Step step{.node = node, .rows = rows_, .serial = ++steps_};
        for (const std::string& input : node.inputs) {
          step.inputs.push_back(input.empty() ? nullptr : &scope.find(input));
        }
        if (visit_ && scope.is_sure_to_run) visit_(step);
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
    const bool is_chosen = step.in(0).elements == Dims{0} || step.in(0).elements == Dims{1};
    Scope scope{*body->second, &outer, {}, outer.is_sure_to_run && is_chosen};
    through(scope);
    std::vector<Value> outputs;
    outputs.reserve(scope.graph.outputs.size());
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
  Visitor visit_;
  uint64_t steps_ = 0;
};

}  // namespace

Values walk(const Graph& graph, Values inputs, const Dim& rows, Visitor visit) {
  Scope scope{graph, nullptr, std::move(inputs)};
  Walk(rows, std::move(visit)).through(scope);
  return std::move(scope.values);
}

}  // namespace cotenant::graph
