#include "model/seating.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <set>

namespace cotenant {

std::vector<StreamSlot> slots_of(const DeviceConfig& device, int first_unit, SliceSize size) {
  std::vector<StreamSlot> slots;
  for (int stream = 0; stream < size.streams; ++stream) {
    if (device.spec.kind == DeviceKind::kCuda) {
      slots.push_back({{}, device.gpu.uuid, first_unit, size.units, stream, size.own_worker});
      continue;
    }
    const int first = stream * size.units / size.streams;
    const int end = std::max(first + 1, (stream + 1) * size.units / size.streams);
    const auto cores = device.cores.begin() + first_unit;
    StreamSlot slot{.cores = {cores + first, cores + end}};
    // Streams that share a core are numbered, since a worker has one session for each slot.
    if (size.streams > size.units && stream > 0) slot.stream = stream;
    slots.push_back(std::move(slot));
  }
  return slots;
}

bool needs_shared_weights(const std::vector<StreamSlot>& slots) {
  std::set<std::vector<int>> teams;
  for (const StreamSlot& slot : slots) {
    if (!slot.on_gpu()) teams.insert(slot.helper_cores());
  }
  return teams.size() > 1;
}

bool is_padded(const Model& model) {
  return model.has_sample() && model.batches() && model.file().fixed_batch == 0 &&
         !model.runs_code();
}

GraphUse warm_on_gpu(const Model& model, Session& session, int least_rows, int rows,
                     const RunLimits& limits) {
  if (!model.has_sample() || model.runs_code()) return {};
  const std::vector<TensorSpec>& inputs = model.signature().inputs;
  const int most = !inputs.empty() && inputs[0].most_rows > 0 ? inputs[0].most_rows : INT_MAX;
  std::vector<int> sizes;
  // The largest first, so that memory grows once.
  for (int size = static_cast<int>(std::bit_ceil<unsigned>(std::min(rows, most)));
       is_padded(model) && size >= least_rows; size /= 2) {
    sizes.push_back(std::min(size, most));
  }
  if (sizes.empty()) sizes.push_back(1);
  std::vector<std::vector<Tensor>> batches;
  batches.reserve(sizes.size());
  for (const int size : sizes) batches.push_back(model.sample(size));
  session.warm(batches, model.output_names(), is_padded(model), limits);
  return model.graphs()->capture(model, session, sizes, limits);
}

}  // namespace cotenant
