#pragma once

#include "worker/sessions/engine.h"
#include "worker/sessions/length_groups.h"

namespace cotenant {

// A hub model at one slot. Its prepare.py, in an interpreter, turns texts into token ids or images
// into pixels, and the network runs on those. Texts run in groups of like length. Thread-safe.
class PreparedSession {
 public:
  // `network` was opened from `file`, and must outlive this. Other slots may share it.
  PreparedSession(const EngineSession& network, const ModelFile& file, const StreamSlot& slot,
                  int planned_streams);

  // What clients send, in place of the network's inputs.
  TensorSpec input() const;

  // As in EngineSession.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
                          const std::stop_token& stop, RunReport* report) const;

  // The network's inputs for all the rows as one batch, to warm it with.
  std::vector<Tensor> network_inputs(std::span<const Tensor> inputs,
                                     const std::stop_token& stop) const;

 private:
  bool takes_images() const { return input_.name == "image"; }
  Tensor checked_rows(std::span<const Tensor> inputs) const;
  std::vector<Tensor> prepare(const Tensor& rows, const std::stop_token& stop) const;
  std::vector<Tensor> prepare_part(const Tensor& rows, int64_t first, int64_t count,
                                   const std::stop_token& stop) const;

  const EngineSession& network_;
  std::vector<TensorSpec> network_specs_;
  EngineSession preparer_;
  TensorSpec input_;
  std::vector<std::string> prepared_names_;
  std::string name_;
  int64_t pad_id_;
  GroupCosts costs_;
};

}  // namespace cotenant
