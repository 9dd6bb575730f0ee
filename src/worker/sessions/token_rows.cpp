#include "worker/sessions/token_rows.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tensor/scattered.h"
#include "util/error.h"

namespace cotenant {

TokenRows::TokenRows(std::vector<Tensor> prepared, int64_t pad_id)
    : prepared_(std::move(prepared)), pad_id_(pad_id) {
  const std::string_view lengths = this->prepared("lengths").data;
  lengths_.resize(lengths.size() / sizeof(int64_t));
  std::memcpy(lengths_.data(), lengths.data(), lengths_.size() * sizeof(int64_t));
  starts_.resize(lengths_.size());
  std::exclusive_scan(lengths_.begin(), lengths_.end(), starts_.begin(), int64_t{0});
}

const Tensor& TokenRows::prepared(const std::string& name) const {
  const auto found = std::ranges::find(prepared_, name, &Tensor::name);
  if (found == prepared_.end()) throw std::runtime_error("its tokeniser gives no " + name);
  return *found;
}

std::vector<Tensor> TokenRows::padded(std::span<const size_t> rows,
                                      const std::vector<TensorSpec>& inputs) const {
  int64_t longest = 0;
  for (const size_t row : rows) longest = std::max(longest, lengths_[row]);
  std::vector<Tensor> tensors;
  for (const TensorSpec& input : inputs) {
    if (input.optional) continue;
    const auto values = std::make_shared<std::vector<int64_t>>(
        rows.size() * longest, input.name == "input_ids" ? pad_id_ : 0);
    const Tensor* tokens = input.name == "attention_mask" ? nullptr : &prepared(input.name);
    int64_t* next = values->data();
    for (const size_t row : rows) {
      if (tokens == nullptr) {
        std::fill_n(next, lengths_[row], 1);
      } else {
        tokens->data.copy(reinterpret_cast<char*>(next), lengths_[row] * sizeof(int64_t),
                          starts_[row] * sizeof(int64_t));
      }
      next += longest;
    }
    tensors.push_back(
        {input.name,
         DataType::kInt64,
         {std::ssize(rows), longest},
         {reinterpret_cast<const char*>(values->data()), values->size() * sizeof(int64_t)},
         values});
  }
  return tensors;
}

Tensor in_order_of_rows(std::span<const Tensor> parts,
                        std::span<const std::vector<size_t>> groups) {
  size_t count = 0;
  for (const std::vector<size_t>& group : groups) count += group.size();
  std::vector<Tensor> rows(count);
  for (size_t g = 0; g < groups.size(); ++g) {
    if (parts[g].shape.empty() || parts[g].shape[0] != std::ssize(groups[g])) {
      throw std::runtime_error(fmt::format("output '{}' has no batch axis", parts[g].name));
    }
    for (int64_t i = 0; i < parts[g].shape[0]; ++i) rows[groups[g][i]] = slice_rows(parts[g], i, 1);
  }
  std::vector<const Tensor*> pointers(count);
  std::ranges::transform(rows, pointers.begin(), [](const Tensor& row) { return &row; });
  return concatenate(pointers);
}

}  // namespace cotenant
