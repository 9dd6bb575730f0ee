#include "model/model_graph.h"

#include "graph/lookups.h"

namespace cotenant {

ModelGraph::ModelGraph(const std::string& platform, const std::filesystem::path& file) {
  if (platform == "pytorch_libtorch") {
    graph_ = graph::Obstacle{"a TorchScript file does not show whether its rows are independent"};
    return;
  }
  try {
    graph_ = graph::read_graph(file);
  } catch (const InputError& error) {
    graph_ = graph::Obstacle{error.what()};
  }
}

graph::RowProof ModelGraph::prove(std::vector<TensorSpec> inputs,
                                  const std::vector<std::string>& outputs, int fixed_rows) const {
  if (const auto* obstacle = std::get_if<graph::Obstacle>(&graph_))
    return graph::RowProof(*obstacle);
  return {std::get<graph::Graph>(graph_), std::move(inputs), outputs, fixed_rows};
}

std::vector<IndexRange> ModelGraph::index_ranges() const {
  std::vector<IndexRange> ranges;
  if (const auto* graph = std::get_if<graph::Graph>(&graph_)) {
    // ONNX counts a negative index from the end.
    for (const auto& [input, table, rows] : graph::find_lookups(*graph)) {
      ranges.push_back({input, -rows, rows - 1, table});
    }
  }
  return ranges;
}

std::unique_ptr<const LengthCheck> ModelGraph::length_check() const {
  const auto* graph = std::get_if<graph::Graph>(&graph_);
  if (graph == nullptr || !graph::may_overrun(*graph)) return nullptr;
  return std::make_unique<const LengthCheck>(*graph);
}

}  // namespace cotenant
