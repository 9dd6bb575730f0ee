#pragma once

#include "tensor/tensor.h"

namespace cotenant {

// Whether `data` is just the elements of such a tensor. Any bytes and any shape may be given.
bool fills_shape(std::string_view data, DataType type, const Shape& shape);

}  // namespace cotenant
