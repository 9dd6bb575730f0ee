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

Fragments part_of(const Fragments& fragments, size_t begin, size_t end) {
  Fragments part;
  size_t at = 0;
  for (const std::string_view fragment : fragments) {
    const size_t from = std::max(at, begin);
    const size_t to = std::min(at + fragment.size(), end);
    if (from < to) part.push_back(fragment.substr(from - at, to - from));
    at += fragment.size();
  }
  return part;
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

Tensor chained(std::span<const Tensor* const> parts) {
  Tensor whole{parts.front()->name, parts.front()->type, parts.front()->shape};
  whole.shape[0] = 0;
  Fragments fragments;
  const auto owners = std::make_shared<std::vector<std::shared_ptr<const void>>>();
  fragments.reserve(parts.size());
  owners->reserve(parts.size());
  for (const Tensor* part : parts) {
    whole.shape[0] += part->shape[0];
    owners->push_back(part->owner);
    if (is_scattered(*part)) {
      std::ranges::copy(fragments_of(*part), std::back_inserter(fragments));
    } else {
      fragments.push_back(part->data);
    }
  }
  place_data(whole, std::move(fragments), owners);
  return whole;
}

Tensor gathered(Tensor tensor) {
  if (!is_scattered(tensor)) return tensor;
  return Tensor::owning(tensor.name, tensor.type, tensor.shape, joined(fragments_of(tensor)));
}

std::vector<Tensor> gathered(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = gathered(std::move(tensor));
  return tensors;
}

}  // namespace cotenant
