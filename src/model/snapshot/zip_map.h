#pragma once

#include <onnx/onnx_pb.h>

namespace cotenant {

// Converters of classifiers end with a ZipMap, which turns each row of probabilities into a map
// from class to probability. The protocol has no maps, so this makes each such output the tensor
// of those rows, under the same name. Its columns are the ZipMap's classes, in order.
void bypass_zip_maps(onnx::ModelProto& model);

}  // namespace cotenant
