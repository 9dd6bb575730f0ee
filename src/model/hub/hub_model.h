#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/model_config.h"
#include "executor/model_file.h"

namespace cotenant {

// What the converter made of a model in the layout of the Hugging Face hub.
struct HubModel {
  std::filesystem::path folder;  // It never changes.
  HubTask task = HubTask::kNone;
  std::string revision;
  std::string checked;  // What its network was made from, and compared with.
  int max_tokens = 0;   // Longer texts are cut.
  int64_t pad_id = 0;
  bool skips_padding = false;  // Its network leaves padded tokens out of most of its work.

  std::filesystem::path network() const { return folder / "model.onnx"; }
  std::filesystem::path samples() const { return folder / "samples.json"; }

  // Has the worker prepare the network's inputs. `name` is the model's.
  void add_preparation(const std::string& name, ModelFile& file) const;

  // Why its requests can be joined.
  std::string why_batched() const;

  // What a request costs over `rows`, as a whole number of the unit of a profile's `shape`: a
  // text's estimated tokens, or for an image, which must be decoded, 1 and the whole MiB of its
  // file.
  double row_size(const std::vector<Tensor>& request, int rows = 1) const;

  // Equal for rows of about one size, which are worth a batch together. All sentences are.
  uint64_t size_class(double size) const;

  // A batch to time, whose rows are like `row` on average. Texts differ in length as clients' do,
  // since that costs padding.
  std::vector<Tensor> typical_batch(const std::vector<Tensor>& row, int rows) const;
};

}  // namespace cotenant
