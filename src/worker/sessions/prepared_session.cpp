#include "worker/sessions/prepared_session.h"

#include <algorithm>
#include <numeric>

#include "tensor/scattered.h"
#include "tensor/texts.h"
#include "util/log.h"
#include "util/python.h"
#include "util/text.h"
#include "worker/sessions/token_rows.h"

namespace cotenant {
namespace {

// A run reads all weights and visits every node, whatever its rows. On a GPU that is launching.
constexpr GroupCosts kCostsOfOneCore = {.run = 8, .most_tokens = 1024};
// Where only attention sees the padding, a padded token costs a tenth of a real one.
constexpr GroupCosts kCostsWithCheapPadding = {.run = 90, .most_tokens = 2048};
constexpr GroupCosts kCostsOfGpu = {.run = 1024, .most_tokens = 16384};

// No more rows are prepared at once, so that a large request's memory is bounded.
constexpr int64_t kMostPreparedTexts = 1024;
constexpr int64_t kMostPreparedImages = 32;

GroupCosts costs_at(const StreamSlot& slot, bool skips_padding) {
  if (slot.on_gpu()) return kCostsOfGpu;
  const int64_t cores = std::clamp<int64_t>(std::ssize(slot.cores), 1, 8);
  const GroupCosts& one = skips_padding ? kCostsWithCheapPadding : kCostsOfOneCore;
  return {one.run * cores, one.most_tokens * cores};
}

std::vector<size_t> first_indices(int64_t count) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// It finds its folder as that of its source, as any Python model does. It has the stream's first
// core, since the network's helper threads spin on the others.
EngineSession open_preparer(const ModelFile& network, const StreamSlot& slot, int planned_streams) {
  const ModelFile file{.id = network.id,
                       .path = python_packages() / "cotenant_hub/prepare.py",
                       .source = network.preparation / "prepare.py",
                       .planned_streams = planned_streams,
                       .context = network.context};
  StreamSlot own;
  if (!slot.cores.empty()) own.cores = {slot.cores.front()};
  return {Engine::load(choose_engine(file.path, "")), file, own};
}

}  // namespace

PreparedSession::PreparedSession(const EngineSession& network, const ModelFile& file,
                                 const StreamSlot& slot, int planned_streams)
    : network_(network),
      network_specs_(network.signature().inputs),
      preparer_(open_preparer(file, slot, planned_streams)),
      input_(preparer_.signature().inputs.at(0)),
      prepared_names_(names_of(preparer_.signature().outputs)),
      name_(file.context.at("model_name")),
      pad_id_(parse_integer(file.context.at("pad_id")).value()),
      costs_(costs_at(slot, file.context.at("skips_padding") == "true")) {}

// Clients of Triton send a list as [N, 1], so checked_rows() decides on the rank.
TensorSpec PreparedSession::input() const {
  TensorSpec spec = input_;
  spec.any_rank = spec.shape.size() == 1;
  return spec;
}

Tensor PreparedSession::checked_rows(std::span<const Tensor> inputs) const {
  const TensorSpec& spec = input_;
  Tensor rows = gathered(inputs.front());
  if (spec.shape.size() == 1 && rows.shape.size() == 2 && rows.shape[1] == 1) rows.shape.pop_back();
  if (!spec.accepts(rows.shape)) {
    throw InputError("input '{}' must have one element a row, as shape [N] or [N, 1]", spec.name);
  }
  if (rows.shape[0] == 0) throw InputError("input '{}' has no rows", spec.name);
  return rows;
}

// The engine replaces an interpreter that has died, and that costs the worker nothing. If the next
// one dies too, only this run fails.
std::vector<Tensor> PreparedSession::prepare(const Tensor& rows,
                                             const std::stop_token& stop) const {
  try {
    return preparer_.run({&rows, 1}, prepared_names_, stop);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (stop.stop_requested()) throw;
    log::warn("{}: a batch is prepared again: {}", name_, error.what());
  }
  return preparer_.run({&rows, 1}, prepared_names_, stop);
}

std::vector<Tensor> PreparedSession::prepare_part(const Tensor& rows, int64_t first, int64_t count,
                                                  const std::stop_token& stop) const {
  try {
    return prepare(slice_rows(rows, first, count), stop);
  } catch (const InputError& error) {
    throw InputError("{}", with_row_of_whole(error.what(), first).value_or(error.what()));
  }
}

std::vector<Tensor> PreparedSession::network_inputs(std::span<const Tensor> inputs,
                                                    const std::stop_token& stop) const {
  const Tensor rows = checked_rows(inputs);
  std::vector<Tensor> prepared = prepare(rows, stop);
  if (takes_images()) return prepared;
  return TokenRows(std::move(prepared), pad_id_)
      .padded(first_indices(rows.shape[0]), network_specs_);
}

std::vector<Tensor> PreparedSession::run(std::span<const Tensor> inputs,
                                         const std::vector<std::string>& outputs,
                                         const std::stop_token& stop, RunReport* report) const {
  const Tensor rows = checked_rows(inputs);
  std::vector<std::vector<size_t>> groups;
  std::vector<std::vector<Tensor>> parts(outputs.size());  // By output, and then by group.
  const auto run_group = [&](std::vector<size_t> group, int64_t first,
                             const std::vector<Tensor>& batch) {
    RunReport own;
    std::vector<Tensor> answer = network_.run(batch, outputs, stop, &own);
    if (report != nullptr) report->launch_time += own.launch_time;
    for (size_t i = 0; i < outputs.size(); ++i) parts[i].push_back(std::move(answer[i]));
    for (size_t& row : group) row += first;
    groups.push_back(std::move(group));
  };

  const int64_t step = takes_images()
                           ? std::max(kMostPreparedImages, network_.largest_padded_size())
                           : kMostPreparedTexts;
  for (int64_t first = 0; first < rows.shape[0]; first += step) {
    const int64_t count = std::min(step, rows.shape[0] - first);
    std::vector<Tensor> prepared = prepare_part(rows, first, count, stop);
    if (takes_images()) {
      run_group(first_indices(count), first, prepared);
      continue;
    }
    const TokenRows texts(std::move(prepared), pad_id_);
    for (const std::vector<size_t>& group : group_by_length(texts.lengths(), costs_)) {
      run_group(group, first, texts.padded(group, network_specs_));
    }
  }

  std::vector<Tensor> answer;
  answer.reserve(outputs.size());
  for (const std::vector<Tensor>& of_output : parts) {
    answer.push_back(groups.size() == 1 ? of_output.front() : in_order_of_rows(of_output, groups));
  }
  return answer;
}

}  // namespace cotenant
