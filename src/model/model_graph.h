#pragma once

#include <variant>

#include "graph/proof.h"
#include "model/index_check.h"
#include "model/length_check.h"

namespace cotenant {

// What a model's graph says of it. Only an ONNX file has a graph that can be read.
class ModelGraph {
 public:
  ModelGraph(const std::string& platform, const std::filesystem::path& file);

  // The arguments are RowProof's. Without a graph the proof ends at once, and says why.
  graph::RowProof prove(std::vector<TensorSpec> inputs, const std::vector<std::string>& outputs,
                        int fixed_rows) const;

  std::vector<IndexRange> index_ranges() const;

  // Null if the graph needs none.
  std::unique_ptr<const LengthCheck> length_check() const;

 private:
  std::variant<graph::Obstacle, graph::Graph> graph_;
};

}  // namespace cotenant
