#include "cluster/placed_model.h"

#include <algorithm>

#include "config/config_sections.h"
#include "config/hub_source.h"
#include "util/json.h"

namespace cotenant::cluster {
namespace {

using Json = nlohmann::json;

ModelConfig config_of(const ModelPlacement& placement, const std::filesystem::path& root,
                      double rate) {
  const std::string label = "ModelService " + placement.name;
  Json settings = Json::parse(placement.settings);
  for (const char* key : {"path", "sample_inputs"}) {
    if (!settings.contains(key)) continue;
    const std::filesystem::path path = settings[key].get<std::string>();
    if (key == std::string_view("path") && is_hub_name(path.native())) continue;
    if (path.is_absolute() || std::count(path.begin(), path.end(), "..") > 0) {
      throw InputError("{}: {}: '{}' is outside the models' volume", label, key, path.string());
    }
    settings[key] = (root / path).string();
  }
  const int64_t version = settings.value("version", 1);
  settings.erase("version");
  settings["rate"] = rate;
  ModelConfig model = read_model(YamlValue::parse(settings.dump(), label));
  model.version = version;
  model.fingerprint = placement.revision;
  if (placement.content.source == source_of(placement)) {
    model.required_digest = placement.content.digest;
  }
  model.origin = model.path_origin = model.samples_origin = model.precision_origin = {label};
  return model;
}

Json tensors_json(const std::vector<TensorSpec>& tensors) {
  Json list = Json::array();
  for (const TensorSpec& tensor : tensors) {
    list.push_back({{"name", tensor.name},
                    {"datatype", name_of(tensor.type)},
                    {"shape", tensor.shape},
                    {"anyRank", tensor.any_rank},
                    {"optional", tensor.optional}});
  }
  return list;
}

std::vector<TensorSpec> read_tensors(const Json& list) {
  std::vector<TensorSpec> tensors;
  for (const Json& tensor : list) {
    tensors.push_back({tensor.at("name").get<std::string>(),
                       parse_data_type(tensor.at("datatype").get<std::string>()).value(),
                       tensor.at("shape").get<Shape>(), tensor.at("anyRank").get<bool>(),
                       tensor.at("optional").get<bool>()});
  }
  return tensors;
}

}  // namespace

std::string source_of(const ModelPlacement& placement) {
  const Json settings = Json::parse(placement.settings);
  return fmt::format("{}/{}/{}", placement.owner, settings.value("version", int64_t{1}),
                     settings.value("path", ""));
}

Definition definition_of(const ModelPlacement& placement, const std::filesystem::path& root,
                         double rate) {
  return {placement.model, {config_of(placement, root, rate)}};
}

Description description_of(const ModelPlacement& placement) {
  const Json json = Json::parse(placement.description);
  ModelSpec spec = config_of(placement, "/", placement.rate).spec;
  // The replica enforces this. A node that forwards would count the wait in the replica's queue
  // too.
  spec.max_run.reset();
  return {.spec = std::move(spec),
          .version = json.at("version").get<int64_t>(),
          .platform = json.at("platform").get<std::string>(),
          .signature = {read_tensors(json.at("inputs")), read_tensors(json.at("outputs"))},
          .max_batch_size = json.at("maxBatchSize").get<int>()};
}

std::string described(const Description& description, const std::string& source) {
  return json_text(Json({{"version", description.version},
                         {"source", source},
                         {"digest", description.digest},
                         {"platform", description.platform},
                         {"inputs", tensors_json(description.signature.inputs)},
                         {"outputs", tensors_json(description.signature.outputs)},
                         {"maxBatchSize", description.max_batch_size}}));
}

}  // namespace cotenant::cluster
