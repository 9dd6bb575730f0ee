#pragma once

#include <mutex>

#include "graph/overruns.h"

namespace cotenant {

// Refuses inputs on which ONNX Runtime would read past a tensor's end. Following shapes through a
// graph takes milliseconds, so it remembers the shapes that have passed. Thread-safe.
class LengthCheck {
 public:
  explicit LengthCheck(graph::Graph graph) : graph_(std::move(graph)) {}

  // Tensors are as the model takes them. Throws InputError.
  void operator()(std::span<const Tensor> inputs) const;

 private:
  using Shapes = std::vector<std::pair<std::string, Shape>>;

  graph::Graph graph_;
  mutable std::mutex mutex_;
  mutable std::vector<Shapes> passed_;
};

}  // namespace cotenant
