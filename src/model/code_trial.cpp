// The parts of Model that only a model that is code needs.
//
// Such a model may keep state, and may refuse, crash or hang on inputs that mean nothing to it. So
// made-up inputs go only to processes that never serve, and no load fails because of them.

#include <algorithm>

#include "model/checked_inputs.h"
#include "model/code_model.h"
#include "model/model.h"
#include "model/time_limits.h"
#include "model/trial_session.h"
#include "repository/python_config.h"
#include "tensor/made_up.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/log.h"

namespace cotenant {
namespace {

constexpr Duration kLongestMadeUpRun = std::chrono::seconds(5);
// A profile takes dozens of runs, which are not worth this long each on made-up inputs.
constexpr Duration kSlowMadeUpRun = std::chrono::milliseconds(500);

void refuse_settings_of_graphs(const ModelConfig& config) {
  if (config.pad) {
    throw InputError("{}: pad: a Python model gets each request as it was sent",
                     config.pad->origin.text());
  }
  if (config.precision != static_cast<DataType>(0)) {
    throw InputError("{}: precision: a Python model chooses its own; pass it in `parameters`",
                     config.precision_origin.text());
  }
}

Joining joining_of_code(const ModelConfig& config) {
  const Declaration& declaration = *config.declaration;
  const int max_batch = config.spec.max_batch;
  if (max_batch == 1) {
    return {false, config.max_batch_is_bound ? "max_batch_size is 1" : "max_batch is 1"};
  }
  if (max_batch > 1 && (declaration.dynamic_batching || !config.max_batch_is_bound)) {
    return {true, "its configuration asks for that"};
  }
  const char* word = declaration.folder.empty() ? "`max_batch: 32` to the model"
                     : max_batch > 0            ? "`dynamic_batching {}` to config.pbtxt"
                     : declaration.dynamic_batching
                         ? "a max_batch_size above 1 to config.pbtxt"
                         : "a max_batch_size and `dynamic_batching {}` to config.pbtxt";
  return {false, fmt::format("it is Python code. For `execute` to get several requests at once, "
                             "add {}",
                             word)};
}

// The entries of `model_warmup` that the model answers.
std::vector<std::vector<Tensor>> working_warmups(const Model& model, const Runner& run) {
  std::vector<std::vector<Tensor>> working;
  try {
    for (std::vector<Tensor>& request : warmup_requests(model.config())) {
      request = checked_inputs(std::move(request), model.signature());
      run(request);
      working.push_back(std::move(request));
    }
  } catch (const InputError& error) {
    log::warn("{}: model_warmup: {}", model.config().origin.text(), error.what());
  }
  return working;
}

std::optional<std::vector<Tensor>> made_up_sample(const Model& model, TrialSession& trial,
                                                  CodeModel::Findings& findings) {
  RunLimits limits = trial_run_limits(model, trial.is_on_gpu());
  limits.max_time = std::min(limits.max_time, kLongestMadeUpRun);
  const auto time = [&](const std::vector<Tensor>& request) {
    const Time start = clock_now();
    model.run(trial.session(), request, model.output_names(), limits);
    return clock_now() - start;
  };
  const auto are_equal = [](const Tensor& a, const Tensor& b) {
    return a.shape == b.shape && a.data == b.data;
  };
  const Time end = clock_now() + kSlowMadeUpRun;
  std::vector<Tensor> last;
  for (int guess = 0; guess < kInputGuesses && clock_now() < end; ++guess) {
    std::vector<Tensor> request = made_up_inputs(model.signature().inputs, guess, 1);
    if (guess > 0 && std::ranges::equal(request, last, are_equal)) continue;
    try {
      Duration took = time(request);
      if (took >= kSlowMadeUpRun) took = time(request);  // A first run may load something.
      if (took < kSlowMadeUpRun) return request;
      findings.slow_run = took;
    } catch (const InputError&) {
      last = std::move(request);
    } catch (const ExecutionError& error) {
      if (error.fault() == Fault::kInterrupted || error.fault() == Fault::kCancelled) throw;
      break;
    }
  }
  log::info(
      "{}: made-up inputs {}, so its cost comes from live traffic; sample_inputs would give "
      "it a profile",
      model.name(), findings.slow_run ? "take it long" : "do not suit it");
  return std::nullopt;
}

}  // namespace

void Model::try_code(TrialSession& trial) {
  refuse_settings_of_graphs(config_);
  const FileStamps data_before = stamps_of(owners_files(config_).data);
  file_.context = python_context(config_, trial.is_on_gpu());
  file_.context["written"] = journal_of_writes();
  if (config_.sample_inputs.empty()) file_.context["made_up_inputs"] = "1";
  reopen(trial, 0);
  loaded_bytes_ = std::max(trial.added_bytes(), file_bytes());
  adopt_completed_config(trial.info().completed_config, config_);
  code_ = std::make_shared<CodeModel>(config_);
  interface_ = code_->interface();
  output_names_ = names_of(signature().outputs);
  joining_ = joining_of_code(config_);
  find_sample_of_code(trial);
  trial.forget_session();
  file_.context.erase("made_up_inputs");
  file_.id = new_model_id();

  // Its timings may depend on its parameters and its data as much as on its code.
  code_->findings.data = note_trial(config_, data_before);
  engine_identity_ = trial.info().engine_identity + file_.context["model_config"];
  for (const auto& [file, stamp] : code_->findings.data) engine_identity_ += stamp;
}

void Model::find_sample_of_code(TrialSession& trial) try {
  std::vector<std::vector<Tensor>>& warmups = code_->findings.warmups;
  warmups = working_warmups(*this, trial.runner());
  std::vector<std::vector<Tensor>> samples = warmups;
  if (!config_.sample_inputs.empty()) {
    samples = find_samples(config_, signature().inputs, {}, trial.runner());
    if (warmups.empty()) warmups = {samples[samples.size() / 2]};
  } else if (samples.empty()) {
    if (auto made_up = made_up_sample(*this, trial, code_->findings)) samples = {*made_up};
  }
  if (samples.empty()) return;
  has_sample_ = true;
  sample_ = samples[samples.size() / 2];
  if (batches_rows()) sample_ = first_row(sample_);
  if (!config_.sample_inputs.empty()) study_samples(samples, trial.runner());
  if (timed_samples_.empty()) timed_samples_ = {{sample_, sample_shape(), true}};
} catch (const CallInTrial& call) {
  log::info("{}: {}, so its cost comes from live traffic", name(), call.what());
  code_->findings = {.makes_calls = true};
}

bool Model::batches_rows() const { return batches() && (!code_ || code_->has_batch_axis()); }

Model::Fit Model::fit_of_code(const std::vector<Tensor>& inputs) const {
  const int rows = batches_rows() && !inputs.empty() ? static_cast<int>(inputs[0].shape[0]) : 1;
  return {batches(), batches() ? code_->batch_key(inputs) : 0, rows,
          static_cast<double>(elements_of(inputs)) / rows};
}

void Model::warm_code(const Session& session, const RunLimits& limits) const {
  for (const auto& [file, stamp] : code_->findings.data) {
    if (file_stamp(file) == stamp || std::ranges::count(owners_files(config_).data, file) == 0) {
      continue;
    }
    log::warn(
        "{}: {} has changed since the model was loaded, and a process of the model that "
        "starts now reads it as it is; load the model again",
        name(), file.string());
    break;
  }
  for (const std::vector<Tensor>& request : code_->findings.warmups) {
    code_->run_each(session, {{request, output_names_}}, limits);
  }
}

}  // namespace cotenant
