#include "graph/lookups.h"

#include "graph/families.h"

namespace cotenant::graph {
namespace {

int64_t integer_of(const Node& node, const char* attribute) {
  const auto found = node.integers.find(attribute);
  return found != node.integers.end() && found->second.size() == 1 ? found->second[0] : 0;
}

// Whether its output has the axes of that weight, or every element of that input.
bool is_copy(const Node& node, bool of_weight) {
  if (of_weight) return node.op == "Identity" || node.op == "Cast" || node.op == "DequantizeLinear";
  if (node.op == "Cast")
    return integer_of(node, "to") == kInt64 || integer_of(node, "to") == kInt32;
  return only_reshapes(node.op) || node.op == "Transpose";
}

}  // namespace

std::vector<Lookup> find_lookups(const Graph& graph) {
  std::map<std::string, std::string> origins;  // The input or constant that a tensor is a copy of.
  const auto origin_of = [&](const Node& node, size_t input) {
    if (input >= node.inputs.size()) return std::string();
    const auto found = origins.find(node.inputs[input]);
    return found != origins.end() ? found->second : node.inputs[input];
  };
  std::vector<Lookup> lookups;
  const auto add = [&](const std::string& ids, const std::string& table, int64_t axis) {
    if (!graph.inputs.contains(ids) || !graph.constants.contains(table)) return;
    const Dims shape = graph.constants.at(table).shape.value_or(Dims());
    if (axis < 0) axis += std::ssize(shape);
    if (axis >= 0 && axis < std::ssize(shape)) {
      lookups.push_back({ids, table, shape[axis].constant().value()});
    }
  };
  for (const Node& node : graph.nodes) {
    const std::string first = origin_of(node, 0);
    if (node.op == "Gather") {
      add(origin_of(node, 1), first, integer_of(node, "axis"));
    } else if (node.op == "com.microsoft.EmbedLayerNormalization") {
      add(first, origin_of(node, 2), 0);
      add(origin_of(node, 1), origin_of(node, 4), 0);
    } else if (!node.outputs.empty() && is_copy(node, graph.constants.contains(first))) {
      origins[node.outputs[0]] = first;
    }
  }
  return lookups;
}

}  // namespace cotenant::graph
