#include "server/model_queue.h"

#include <algorithm>
#include <atomic>

#include "server/stream.h"

namespace cotenant {
namespace {

// The size of the input that the profile was measured on. Of several, the largest counts.
double profiled_elements(const ServedVersion& version) {
  double elements = 0;
  for (const ProfileRow& row : version.profile) {
    if (row.device != version.profile.front().device) continue;
    elements = std::max(elements, shape_elements(row.shape));
  }
  return elements > 0 ? elements : shape_elements(version.model->sample_shape());
}

// Describes tasks to the scheduler.
class ModelQueue : public Queue {
 public:
  ModelQueue(Runtime& runtime, int index, const ServedVersion& version)
      : runtime_(runtime),
        model_(version.model),
        index_(index),
        profiled_elements_(profiled_elements(version)) {}

  const std::string& name() const override { return model_->name(); }
  const Signature& signature() const override { return model_->signature(); }
  int waiting() const override { return runtime_.waiting(index_); }
  bool is_full() const override { return runtime_.is_full(index_); }
  Duration budget() const override { return runtime_.slo(index_); }

  bool can_serve() const override {
    return !runtime_.has_unhealthy_models() ||
           runtime_.health(index_) == Scheduler::Health::kServing;
  }

  void submit(Task task) override {
    static std::atomic<uint64_t> loners = 0;
    const Model::Fit fit = model_->fit_of(task.inputs);
    Request request{.model = index_, .rows = fit.rows};
    if (profiled_elements_ > 0) request.size = std::max(fit.row_elements, 1.0) / profiled_elements_;
    for (const Tensor& input : task.inputs) request.row_bytes += input.data.size();
    request.row_bytes /= std::max(fit.rows, 1);
    if (fit.can_join) {
      request.shape = fit.key;
      request.can_split = !model_->joining().contradicts_owner() && !model_->runs_code();
    } else {
      // A model that never batches has a cap of 1, and is kept in lines only for their estimates.
      request.shape = model_->batches() ? ++loners : static_cast<uint64_t>(fit.row_elements);
    }
    request.runs_code = model_->runs_code();
    if (request.runs_code) task.options.may_run_directly = false;
    DirectRun direct;
    if (runtime_.submit(request, std::move(task), &direct)) run_directly(runtime_, direct);
  }

 private:
  Runtime& runtime_;
  std::shared_ptr<const Model> model_;
  int index_;
  double profiled_elements_;
};

}  // namespace

std::shared_ptr<Queue> make_model_queue(Runtime& runtime, int index, const ServedVersion& version) {
  return std::make_shared<ModelQueue>(runtime, index, version);
}

}  // namespace cotenant
