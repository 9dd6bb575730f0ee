#pragma once

#include <span>

#include "graph/graph.h"
#include "tensor/tensor.h"

namespace cotenant::graph {

// Whether rows that are joined along the first axis each get the answer that they get alone.
//
// The proof follows the batch axis from each input to each output, with every free length as a
// symbol. It passes only operators that keep rows apart along the axis where they then lie, and
// lets the number of rows be used for nothing but building shapes. So it holds for all data and all
// lengths: if a batch runs, then each of its rows runs alone and gives the same, but for rounding.
class RowProof {
 public:
  // `inputs` are those that requests give. Their first axes are `fixed_rows` long, or with 0 free.
  RowProof(const Graph& graph, std::vector<TensorSpec> inputs,
           const std::vector<std::string>& outputs, int fixed_rows = 0);

  // One that ended before it began.
  explicit RowProof(Obstacle obstacle) : obstacle_(std::move(obstacle)) {}

  // Nothing if the proof holds.
  const std::optional<Obstacle>& obstacle() const { return obstacle_; }

  // Whether it holds for a request that gives those inputs, in that order.
  bool covers(std::span<const Tensor> request) const;

 private:
  std::vector<TensorSpec> inputs_;
  std::optional<Obstacle> obstacle_;

  // For each axis of each input. Free axes with one symbol are assumed to be of one length.
  std::vector<std::vector<uint64_t>> symbols_;
};

}  // namespace cotenant::graph
