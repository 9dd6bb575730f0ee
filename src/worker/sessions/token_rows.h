#pragma once

#include <span>
#include <vector>

#include "tensor/tensor.h"

namespace cotenant {

// Tokenised texts, as prepare.py gives them: `lengths`, and `input_ids` and `token_type_ids` with
// one row after another.
class TokenRows {
 public:
  TokenRows(std::vector<Tensor> prepared, int64_t pad_id);

  const std::vector<int64_t>& lengths() const { return lengths_; }

  // Those rows as a network's inputs, padded on the right to the longest.
  std::vector<Tensor> padded(std::span<const size_t> rows,
                             const std::vector<TensorSpec>& inputs) const;

 private:
  const Tensor& prepared(const std::string& name) const;

  std::vector<Tensor> prepared_;
  int64_t pad_id_;
  std::vector<int64_t> lengths_;
  std::vector<int64_t> starts_;
};

// One output of several runs as one tensor. Row i of parts[g] becomes row groups[g][i].
Tensor in_order_of_rows(std::span<const Tensor> parts, std::span<const std::vector<size_t>> groups);

}  // namespace cotenant
