#pragma once

#include "graph/axis_map.h"

// The AxisMaps of what ONNX Runtime's optimiser for transformers writes, in the domain
// com.microsoft. ONNX's library infers nothing for these, so each states its lengths.
namespace cotenant::graph {

AxisMap fused_attention(const Step& step);
AxisMap fused_embedding(const Step& step);
AxisMap fused_skip_normalization(const Step& step);

}  // namespace cotenant::graph
