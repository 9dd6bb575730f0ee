#pragma once

#include "tensor/tensor.h"

// A tensor whose data is still in the buffers that it was received into, in pieces or misaligned.
// Its `data` is empty, and its `owner` knows the pieces. Its one copy is then made as late as can
// be: by gathered(), or into the memory that a GPU reads.
namespace cotenant {

using Fragments = std::vector<std::string_view>;

size_t size_of(const Fragments& fragments);
std::string joined(const Fragments& fragments);
Fragments part_of(const Fragments& fragments, size_t begin, size_t end);

// Gives a tensor its data, which `owner` keeps alive. It is left scattered unless it can be run
// where it lies.
void place_data(Tensor& tensor, Fragments fragments, std::shared_ptr<const void> owner);

bool is_scattered(const Tensor& tensor);

// Of any tensor. chained() is concatenate() without the copy.
Tensor chained(std::span<const Tensor* const> parts);
Fragments fragments_of(const Tensor& tensor);
Tensor gathered(Tensor tensor);
std::vector<Tensor> gathered(std::vector<Tensor> tensors);

}  // namespace cotenant
