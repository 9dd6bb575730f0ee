#include "tensor/scattered.h"

#include <algorithm>
#include <cstdint>

namespace cotenant {
namespace {

// As the deleter of a tensor's owner, which is how it is found again.
struct Scattered {
  Fragments fragments;
  std::shared_ptr<const void> owner;

  void operator()(const void* /*nothing*/) const {}
};

}  // namespace

size_t size_of(const Fragments& fragments) {
  size_t size = 0;
  for (const std::string_view fragment : fragments) size += fragment.size();
  return size;
}

std::string joined(const Fragments& fragments) {
  std::string whole;
  whole.reserve(size_of(fragments));
  for (const std::string_view fragment : fragments) whole += fragment;
  return whole;
}

void place_data(Tensor& tensor, Fragments fragments, std::shared_ptr<const void> owner) {
  const size_t alignment = std::max<size_t>(element_size(tensor.type), 1);
  if (fragments.size() == 1 && reinterpret_cast<uintptr_t>(fragments[0].data()) % alignment == 0) {
    tensor.data = fragments[0];
    tensor.owner = std::move(owner);
    return;
  }
  tensor.data = {};
  tensor.owner = {nullptr, Scattered{std::move(fragments), std::move(owner)}};
}

bool is_scattered(const Tensor& tensor) {
  return tensor.data.empty() && std::get_deleter<Scattered>(tensor.owner) != nullptr;
}

Fragments fragments_of(const Tensor& tensor) {
  if (!is_scattered(tensor)) return {tensor.data};
  return std::get_deleter<Scattered>(tensor.owner)->fragments;
}

std::vector<Tensor> gathered(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (!is_scattered(tensor)) continue;
    tensor = Tensor::owning(tensor.name, tensor.type, tensor.shape, joined(fragments_of(tensor)));
  }
  return tensors;
}

}  // namespace cotenant
