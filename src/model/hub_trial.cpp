// The parts of Model that are for a hub model.

#include <algorithm>

#include "model/hub/converter.h"
#include "model/model.h"
#include "model/trial_workers.h"
#include "worker/sessions/filler.h"

namespace cotenant {
namespace {

constexpr int kMostTimedRowsOfSample = 16;
constexpr int64_t kMostJoinableRows = 1 << 20;

}  // namespace

void Model::convert_hub(const TrialWorkers& workers) {
  if (config_.pad) {
    throw InputError("{}: pad: model '{}' is a hub model, which pads by itself; remove this",
                     config_.pad->origin.text(), name());
  }
  hub_ = std::make_shared<const HubModel>(
      convert_hub_model(config_, [&] { return workers.is_aborted(); }));
  hub_->add_preparation(name(), file_);
  if (config_.sample_inputs.empty()) {
    config_.sample_inputs = hub_->samples();
    config_.samples_origin = config_.path_origin;
  }
}

// The converter has compared padded batches with single rows, so no proof or trial is needed.
void Model::decide_joining_of_hub() {
  const bool joins = config_.spec.max_batch != 1;
  joining_ = Joining(joins, joins ? hub_->why_batched() : "max_batch is 1");
  if (joins && common_rows(sample_)) sample_ = first_row(sample_);
}

Model::Fit Model::fit_of_hub(const std::vector<Tensor>& inputs) const {
  const std::optional<int64_t> rows = common_rows(inputs);
  if (!batches() || !rows || *rows > kMostJoinableRows) {
    return {.row_elements = hub_->row_size(inputs)};
  }
  const double size = hub_->row_size(inputs, static_cast<int>(*rows));
  return {true, shape_key(inputs) + hub_->size_class(size), static_cast<int>(*rows), size};
}

std::string Model::shape_of_hub(const std::vector<Tensor>& inputs) const {
  return fmt::format("{:.0f}", hub_->row_size(inputs));
}

// A sample's rows differ in length, so each stands for itself.
void Model::add_hub_candidates(const std::vector<Tensor>& sample, int rows,
                               std::vector<TimedSample>& candidates) const {
  for (int i = 0; i < std::min(rows, kMostTimedRowsOfSample); ++i) {
    const std::vector<Tensor> row = rows > 1 ? std::vector{slice_rows(sample[0], i, 1)} : sample;
    candidates.push_back({row, shape_of_hub(row)});
  }
}

}  // namespace cotenant
