#pragma once

#include "config/model_config.h"
#include "model/interface.h"
#include "model/row_proof.h"
#include "model/trials.h"

namespace cotenant {

// Without `max_batch`, no larger batch is measured or planned, unless a sample has more rows.
inline constexpr int kUsualLargestBatch = 32;

// A model that has been opened, and has run on `sample`.
struct OpenedModel {
  const ModelConfig& config;
  const Signature& own;  // What its file takes and gives.
  const Interface& interface;
  const std::vector<Tensor>& sample;
  Runner run;
  Prover prove;
};

// Why a file that takes exactly `rows` rows cannot have a shorter request filled up, if it cannot.
std::optional<std::string> why_not_filled(const OpenedModel& model, int rows);

// Decides which of a model's requests may share a batch. A trial can show that rows interact, but
// never that they do not. So it takes a proof from the graph or the owner's word, and the trial is
// a veto on both.
class Joining {
 public:
  // For a model that has no sample.
  Joining() = default;

  // For a hub model, or one that is code, which has only its owner's word. admits() is for neither.
  Joining(bool batches, std::string reason) : batches_(batches), reason_(std::move(reason)) {}

  // `fixed_rows` is the one number of rows that the file takes, or 0.
  Joining(const OpenedModel& model, int fixed_rows);

  bool batches() const { return batches_; }

  // Starts with "batched" or "not batched", and says why.
  std::string explanation() const { return (batches_ ? "batched: " : "not batched: ") + reason_; }

  // Whether the graph or the trial contradicts the owner's word.
  bool contradicts_owner() const { return contradicts_owner_; }

  // `interface` is the model's, and `inputs` are as clients send them.
  bool admits(const Interface& interface, const std::vector<Tensor>& inputs) const;

 private:
  void add_optional_inputs(const OpenedModel& model, int fixed_rows);

  bool batches_ = false;
  bool contradicts_owner_ = false;
  std::string reason_ = "it refuses made-up inputs; give it sample_inputs";
  std::vector<std::string> inputs_;  // Those that a request in a batch may have.
  std::vector<RowProof> proofs_;     // For sets of them. None if the owner's word decides.
};

// A request's first row.
std::vector<Tensor> first_row(std::vector<Tensor> inputs);

}  // namespace cotenant
