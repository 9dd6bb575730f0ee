#include "server/endpoint.h"

#include <algorithm>
#include <atomic>

#include "model/batching.h"
#include "util/text.h"

namespace cotenant {
namespace {

void check_input(const Tensor& input, const TensorSpec& spec) {
  if (input.type != spec.type) {
    throw InputError("input '{}': datatype is {}, and the model takes {}", spec.name,
                     name_of(input.type), name_of(spec.type));
  }
  if (spec.accepts(input.shape)) return;
  const bool lacks_batch = input.shape.size() + 1 == spec.shape.size();
  throw InputError(
      "input '{}': shape is {}, and the model takes {}{}", spec.name, format_shape(input.shape),
      format_shape(spec.shape),
      lacks_batch ? "; the first axis is the batch, and is sent even when it is 1" : "");
}

std::vector<std::string> checked_outputs(std::vector<std::string> wanted,
                                         const Signature& signature) {
  if (wanted.empty()) return names_of(signature.outputs);
  for (auto name = wanted.begin(); name != wanted.end(); ++name) {
    if (std::ranges::count(signature.outputs, *name, &TensorSpec::name) == 0) {
      throw InputError("outputs: the model has no output '{:.200}'{}", *name,
                       suggestion(*name, names_of(signature.outputs)));
    }
    if (std::find(wanted.begin(), name, *name) != name) {
      throw InputError("outputs: '{}' is asked for twice", *name);
    }
  }
  return wanted;
}

class ModelEndpoint : public Endpoint {
 public:
  explicit ModelEndpoint(ModelQueue queue)
      : Endpoint(queue.model().config().spec, queue.model().signature(),
                 queue.model().engine().platform()),
        queue_(queue) {}

 private:
  void start(Task task) override { queue_.submit(std::move(task)); }
  bool is_full() const override { return queue_.is_full(); }

  ModelQueue queue_;
};

}  // namespace

std::vector<Tensor> checked_inputs(std::vector<Tensor> inputs, const Signature& signature) {
  std::vector<Tensor*> by_spec(signature.inputs.size());
  for (Tensor& input : inputs) {
    const auto spec = std::ranges::find(signature.inputs, input.name, &TensorSpec::name);
    if (spec == signature.inputs.end()) {
      throw InputError("inputs: the model has no input '{:.200}'{}", input.name,
                       suggestion(input.name, names_of(signature.inputs)));
    }
    check_input(input, *spec);
    if (std::exchange(by_spec[spec - signature.inputs.begin()], &input) != nullptr) {
      throw InputError("inputs: '{}' is given twice", input.name);
    }
  }
  std::vector<Tensor> ordered;
  ordered.reserve(inputs.size());
  for (size_t i = 0; i < by_spec.size(); ++i) {
    if (by_spec[i] != nullptr) {
      ordered.push_back(std::move(*by_spec[i]));
    } else if (!signature.inputs[i].optional) {
      throw InputError("inputs: '{}' is missing", signature.inputs[i].name);
    }
  }
  return ordered;
}

Endpoint::Endpoint(ModelSpec spec, Signature signature, std::string platform)
    : spec_(std::move(spec)),
      signature_(std::move(signature)),
      platform_(std::move(platform)),
      stats_(spec_.slo_ms, spec_.percentile, clock_now()) {}

void Endpoint::infer(std::vector<Tensor> inputs, std::vector<std::string> outputs, Time received,
                     const std::shared_ptr<Responder>& responder) {
  Task task{.arrived = received,
            .deadline = spec_.slo_ms ? received + from_ms(*spec_.slo_ms) : kNever};
  try {
    task.inputs = checked_inputs(std::move(inputs), signature_);
    task.outputs = checked_outputs(std::move(outputs), signature_);
  } catch (const InputError& error) {
    return refuse(Ending::kInvalid, error.what(), *responder);
  }
  task.is_abandoned = [&asker = *responder] { return asker.is_abandoned(); };
  task.done = [this, received, responder](const Outcome& outcome) {
    answer(outcome, received, *responder);
  };
  stats_.count_arrival();
  start(std::move(task));
}

void Endpoint::refuse(Ending ending, std::string message, Responder& responder) {
  answer({ending, std::move(message)}, clock_now(), responder);
}

bool Endpoint::refuse_if_full(Responder& responder) {
  if (!is_full()) return false;
  stats_.count_arrival();
  answer(queue_full(spec_), clock_now(), responder);
  return true;
}

// It is counted before it is sent, so that a client that has its reply finds it in the metrics.
void Endpoint::answer(const Outcome& outcome, Time received, Responder& responder) {
  try {
    responder.prepare(outcome);
  } catch (const InputError& error) {
    return refuse(Ending::kInvalid, error.what(), responder);
  } catch (const std::bad_alloc&) {
    return refuse(Ending::kFailed, "there is no memory for the reply", responder);
  }
  const Time now = clock_now();
  stats_.record(outcome.ending, now - received, now);
  responder.send();
}

ModelQueue::ModelQueue(Runtime& runtime, const Model& model, int index, double profiled_elements)
    : runtime_(&runtime), model_(&model), index_(index), profiled_elements_(profiled_elements) {}

bool ModelQueue::is_full() const {
  return runtime_->inspect(
      [&](const Scheduler& scheduler, Time /*now*/) { return scheduler.is_full(index_); });
}

Duration ModelQueue::budget() const {
  return runtime_->inspect([&](const Scheduler& scheduler, Time /*now*/) {
    return from_ms(scheduler.models()[index_].slo_ms.value_or(0));
  });
}

void ModelQueue::submit(Task task) const {
  static std::atomic<uint64_t> loners = 0;
  Request request{.rows = model_->rows_of(task.inputs)};
  double elements = 0;
  for (const Tensor& input : task.inputs) elements += static_cast<double>(input.elements());
  if (profiled_elements_ > 0)
    request.size = std::max(elements / request.rows, 1.0) / profiled_elements_;
  if (model_->can_join(task.inputs)) {
    request.shape = shape_key(task.inputs);
  } else {
    // A model that never batches has a cap of 1, and is kept in lines only for their estimates.
    request.shape = model_->batches() ? ++loners : static_cast<uint64_t>(elements);
  }
  task.model = index_;
  runtime_->submit(request, std::move(task));
}

std::unique_ptr<Endpoint> make_model_endpoint(ModelQueue queue) {
  return std::make_unique<ModelEndpoint>(queue);
}

}  // namespace cotenant
