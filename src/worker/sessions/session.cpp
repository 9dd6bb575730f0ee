#include <algorithm>
#include <ranges>

#include "tensor/scattered.h"
#include "worker/sessions/engine.h"
#include "worker/sessions/filler.h"
#include "worker/sessions/gpu_session.h"
#include "worker/sessions/instance.h"

namespace cotenant {
namespace {

// Libraries choose their kernels and settle their memory over the first runs of a shape.
constexpr int kWarmingRuns = 3;

// A tensor with no elements may claim any number of rows, and each few of them are a run.
constexpr int64_t kMostFixedBatches = 1 << 16;

bool have_rows_alike(const Tensor& a, const Tensor& b) {
  return a.name == b.name &&
         std::ranges::equal(a.shape | std::views::drop(1), b.shape | std::views::drop(1));
}

}  // namespace

EngineSession::EngineSession(const Engine& engine, ModelFile file, const StreamSlot& slot)
    : engine_(engine),
      file_(std::move(file)),
      gpu_(slot.on_gpu() && !engine.runs_code() ? std::make_unique<GpuSession>(slot) : nullptr),
      first_(gpu_ ? gpu_->open(engine_, file_)
                  : std::make_shared<Instance>(engine_, file_, slot, nullptr)) {}

EngineSession::~EngineSession() = default;

Signature EngineSession::signature() const {
  Signature signature = first_->signature();
  if (file_.fixed_batch == 0) return signature;
  for (std::vector<TensorSpec>* specs : {&signature.inputs, &signature.outputs}) {
    for (TensorSpec& spec : *specs) {
      if (!spec.optional && !spec.shape.empty() && spec.shape[0] == file_.fixed_batch) {
        spec.shape[0] = -1;
      }
    }
  }
  return signature;
}

std::vector<std::string> EngineSession::dropped_outputs() const {
  return first_->dropped_outputs();
}

std::vector<IndexRange> EngineSession::index_ranges() const { return first_->index_ranges(); }

ProofResult EngineSession::prove_rows(const ProofQuery& query) const {
  return first_->prove_rows(query);
}

bool EngineSession::runs_need_analysis() const { return first_->runs_need_analysis(); }

std::string EngineSession::completed_config() const { return first_->completed_config(); }

std::vector<TensorSpec> EngineSession::examples() const { return first_->examples(); }

void EngineSession::warm(std::span<const Tensor> inputs, const std::vector<std::string>& outputs) {
  check(gpu_ != nullptr, "only sessions on a GPU are warmed so");
  const std::shared_ptr<void> warming = gpu_->begin_warming();
  for (int i = 0; i < kWarmingRuns; ++i) run(inputs, outputs);
}

EngineSession::Captured EngineSession::capture(std::span<const Tensor> inputs,
                                               std::span<const Tensor> check,
                                               const std::vector<std::string>& outputs) {
  if (!gpu_) return {engine_.runs_code() ? "it is Python code" : "it does not run on a GPU"};
  const auto [instance, rows] = route_of(inputs);
  if (rows == 0 || !common_rows(check)) return gpu_->capture(instance, inputs, check, outputs);
  return gpu_->capture(instance, filled_batch(inputs, 0, rows), filled_batch(check, 0, rows),
                       outputs);
}

void EngineSession::add_padded_size(std::span<const Tensor> inputs,
                                    const std::vector<std::string>& outputs) {
  const int64_t rows = common_rows(inputs).value();
  if (!padded_.contains(rows)) {
    const bool needs_its_own = !padded_.empty() && first_->keeps_one_shape();
    // A larger shape may have the engine replace memory that its graphs use.
    if (!needs_its_own && rows > largest_padded_size()) gpu_->forget_captures(*first_);
    padded_.emplace(rows, needs_its_own ? gpu_->open(engine_, file_) : first_);
  }
  padded_inputs_.clear();
  for (const Tensor& input : inputs) {
    padded_inputs_.push_back({input.name, input.type, input.shape});
  }
  warm(inputs, outputs);
}

EngineSession::Route EngineSession::route_of(std::span<const Tensor> inputs) const {
  const std::optional<int64_t> rows = common_rows(inputs);
  if (!rows) return {*first_};
  if (file_.fixed_batch > 0) return {*first_, file_.fixed_batch};
  // An optional input stands for a weight, which has no rows to fill.
  const auto size = padded_.lower_bound(*rows);
  if (size == padded_.end() ||
      !std::ranges::is_permutation(inputs, padded_inputs_, {}, &Tensor::name, &Tensor::name)) {
    return {*first_};
  }
  // An instance that keeps one shape pays for meeting others, so only one of them does.
  const bool is_warmed = std::ranges::is_permutation(inputs, padded_inputs_, have_rows_alike);
  return {is_warmed ? *size->second : *first_, size->first};
}

std::vector<Tensor> EngineSession::run(std::span<const Tensor> inputs,
                                       const std::vector<std::string>& outputs,
                                       const std::stop_token& stop, RunReport* report) const {
  RunReport unwanted;
  RunReport& sum = report != nullptr ? *report : unwanted;
  sum = {};
  const Route route = route_of(inputs);
  const int64_t rows = common_rows(inputs).value_or(0);
  if (route.rows == 0 || route.rows == rows) {
    return run_on(route.instance, inputs, outputs, stop, sum);
  }
  if (rows / route.rows > kMostFixedBatches) {
    throw InputError("{} rows are too many for a model that takes {} at a time", rows, route.rows);
  }
  return run_filled(inputs, route.rows, [&](std::span<const Tensor> batch) {
    return run_on(route.instance, batch, outputs, stop, sum);
  });
}

std::vector<ModelResponse> EngineSession::run_each(std::span<const ModelRequest> requests,
                                                   const std::stop_token& stop,
                                                   const cotenant_caller* caller) const {
  if (stop.stop_requested()) throw RunCancelled();
  return first_->run_each(requests, stop, caller);
}

std::vector<Tensor> EngineSession::run_on(const Instance& instance, std::span<const Tensor> inputs,
                                          const std::vector<std::string>& outputs,
                                          const std::stop_token& stop, RunReport& report) const {
  if (stop.stop_requested()) throw RunCancelled();
  if (gpu_) return gpu_->run(instance, inputs, outputs, stop, report);
  if (std::ranges::none_of(inputs, is_scattered)) {
    return instance.run(views_of(inputs), outputs, stop).tensors;
  }
  return instance.run(views_of(gathered(std::vector(inputs.begin(), inputs.end()))), outputs, stop)
      .tensors;
}

}  // namespace cotenant
