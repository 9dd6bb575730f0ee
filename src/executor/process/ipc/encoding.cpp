#include "executor/process/ipc/encoding.h"

#include <array>

#include "tensor/fit.h"
#include "tensor/scattered.h"

namespace cotenant::ipc {
namespace {

// A tensor's data starts on a cache line, counted from the start of its message.
constexpr size_t kAlignment = 64;
constexpr std::array<char, kAlignment> kZeros{};

size_t padding_after(size_t offset) { return -offset % kAlignment; }

}  // namespace

void Encoder::put(const Tensor& tensor) {
  put(tensor.name);
  put(tensor.type);
  put(tensor.shape);
  const auto put_data = [this](std::span<const std::string_view> fragments) {
    size_t bytes = 0;
    for (const std::string_view fragment : fragments) bytes += fragment.size();
    put(bytes);
    append({kZeros.data(), padding_after(size_)});
    // The buffer grows once, however many pieces there are.
    if (bytes > buffer_.size() - size_) buffer_ = grow_(size_ + bytes).first(size_);
    for (const std::string_view fragment : fragments) append(fragment);
  };
  if (is_scattered(tensor)) {
    put_data(fragments_of(tensor));
  } else {
    put_data({&tensor.data, 1});
  }
}

void Decoder::get(Tensor& tensor) {
  get(tensor.name);
  tensor.type = static_cast<DataType>(
      within(static_cast<int32_t>(DataType::kBool), static_cast<int32_t>(DataType::kBf16)));
  get(tensor.shape);
  const auto bytes = next<size_t>();
  take(padding_after(read_));
  tensor.data = take(bytes);
  tensor.owner = owner_;
  if (!fills_shape(tensor.data, tensor.type, tensor.shape)) {
    throw MalformedMessage("a tensor does not fit its shape");
  }
}

}  // namespace cotenant::ipc
