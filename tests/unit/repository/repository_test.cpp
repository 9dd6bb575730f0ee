#include "repository/repository.h"

#include <gmock/gmock.h>

#include "repository/config_reply.h"
#include "scratch_folder.h"

namespace cotenant::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Repository : public ::testing::Test {
 protected:
  Repository() { folder.write("m/1/model.onnx", ""); }

  Definition define(const std::string& text, const std::string& json = "") const {
    folder.write("m/config.pbtxt", text);
    return models_of_repository(folder.path())->define("m", json);
  }

  ModelConfig model(const std::string& text) const { return define(text).versions.at(0); }

  std::string refusal(const std::string& text, const std::string& json = "") const {
    try {
      define(text, json);
    } catch (const InputError& error) {
      return error.what();
    }
    return "it was taken";
  }

  std::vector<int64_t> versions(const std::string& text) const {
    std::vector<int64_t> numbers;
    for (const ModelConfig& each : define(text).versions) numbers.push_back(each.version);
    return numbers;
  }

  ScratchFolder folder;
};

std::string parameter(const std::string& key, const std::string& value) {
  return fmt::format("parameters {{ key: '{}' value {{ string_value: '{}' }} }}\n", key, value);
}

TEST_F(Repository, EverySpellingMeansTheSame) {
  const std::string plain = R"(max_batch_size: 8
input [ { name: "a" data_type: TYPE_INT64 dims: [ -1, 3 ] },
        { name: "b" data_type: TYPE_STRING dims: [ 1 ] reshape: { shape: [ ] } } ]
dynamic_batching { }
parameters { key: "slo_ms" value: { string_value: "50" } }
parameters { key: "late" value: { string_value: "reject" } })";
  std::string utf16 = "\xFF\xFE";
  for (const char c : plain)
    utf16 += (c == '\n' ? std::string("\r\0\n", 3) : std::string(1, c)) + '\0';
  const std::string expected = model(plain).fingerprint;
  for (const std::string& text : std::vector<std::string>{
           "\xEF\xBB\xBF" + plain, utf16, R"(# Repeated fields.
input { name: "a", data_type: TYPE_INT64, dims: -1, dims: 3, }
input : { name : 'b'; data_type : TYPE_STRING; dims : 1; reshape {} }  # The text.
	max_batch_size : 8,
dynamic_batching: {}
parameters: [ { key: "late", value { string_value: "re" "ject" } },
              { key: "slo_ms", value { string_value: "50" } } ])",
           "max_batch_size:\u00A08 input <name: \u201Ca\u201D data_type: 9 dims: [-1,3]>"
           "input: [{name: 'b' data_type: TYPE_STRING dims: [1] reshape {shape: []}}] "
           "dynamic_batching {}" +
               parameter("late", "reject") + parameter("slo_ms", "50")}) {
    EXPECT_EQ(model(text).fingerprint, expected) << text;
  }
  const ModelConfig read = model(plain);
  EXPECT_NE(model(plain + parameter("rate", "1")).fingerprint, expected);
  EXPECT_EQ(read.spec.slo_ms, 50);
  EXPECT_EQ(read.spec.max_batch, 8);
  EXPECT_EQ(read.declaration->inputs[1].type, DataType::kBytes);
  EXPECT_EQ(declared_signature(*read.declaration).inputs[1].shape, Shape{-1});
}

TEST_F(Repository, TuningIsListedAndChangesNothing) {
  const ModelConfig read = model(R"(platform: "onnxruntime_onnx" backend: "onnxruntime"
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] rate_limiter { priority: 1 } } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
optimization { graph : { level : 1 } execution_accelerators { gpu_execution_accelerator : [ {
  name : "tensorrt" parameters { key: "precision_mode" value: "FP16" } } ] } }
model_warmup [ { name: "w" batch_size: 1
  inputs { key: "x" value: { data_type: TYPE_FP32 dims: 4 zero_data: true } } } ]
response_cache { enable: True }
model_transaction_policy { decoupled: false })" +
                                 parameter("intra_op_thread_count", "0") + parameter("slo", "5"));
  EXPECT_THAT(
      read.declaration->ignored,
      ElementsAre("instance_group", "optimization", "preferred_batch_size",
                  "max_queue_delay_microseconds", "model_warmup", "response_cache",
                  "parameter intra_op_thread_count", "parameter slo (did you mean 'slo_ms'?)"));
  EXPECT_FALSE(read.spec.slo_ms);
}

TEST_F(Repository, ParametersAreSettingsAndDefaultBoundsMakeWayForTheQueuePolicy) {
  const std::string policy =
      "max_batch_size: 16 dynamic_batching { default_queue_policy { max_queue_size: 7 "
      "default_timeout_microseconds: 2500 } }\n";
  EXPECT_EQ(model(policy).spec.max_queue, 7);
  EXPECT_EQ(model(policy).spec.max_wait, 30s + 2500us);
  EXPECT_EQ(model(policy + parameter("upstream", "localhost:9")).spec.max_wait, 30s);
  const ModelConfig read = model(
      policy + parameter("max_queue", "9") + parameter("max_batch", " 4 ") +
      parameter("sample_inputs", "in #1.json") + parameter("pad", "{buckets: [32, 8], fill: 1}"));
  EXPECT_EQ(read.spec.max_queue, 9);
  EXPECT_EQ(read.spec.max_batch, 4);
  EXPECT_EQ(read.sample_inputs, folder.path() / "m/in #1.json");
  EXPECT_THAT(read.pad.value_or(PadConfig()).buckets, ElementsAre(8, 32));
}

TEST_F(Repository, EachPriorityLevelHasItsQueuePolicy) {
  const ModelConfig read = model(R"(dynamic_batching { priority_levels: 3 default_priority_level: 2
default_queue_policy { max_queue_size: 2000 }
priority_queue_policy { key: 3 value { default_timeout_microseconds: 7 timeout_action: DELAY } } })");
  const QueuePolicy policy = read.declaration->queue_policy.value_or(QueuePolicy());
  EXPECT_EQ(policy.level_of(0), 2);
  EXPECT_THAT(policy.limits_of(1), FieldsAre(0us, false, false, 2000));
  EXPECT_THAT(policy.limits_of(3), FieldsAre(7us, false, true, 0));
  EXPECT_GT(read.spec.max_queue, 4000);
  EXPECT_THAT(read.declaration->ignored, ElementsAre());
}

TEST_F(Repository, TheEngineIsGivenTheGraphLevelAndTheOperatorLibraries) {
  const auto own = folder.write("m/ops.so", "");
  const ModelConfig read = model(
      "optimization { graph { level: -1 } } "
      "model_operations { op_library_filename: ['ops.so', '/lib/more.so', 'libfound.so'] }");
  EXPECT_EQ(read.declaration->graph_level, -1);
  EXPECT_THAT(read.declaration->operator_libraries,
              ElementsAre(own, "/lib/more.so", "libfound.so"));
  EXPECT_THAT(read.declaration->ignored, ElementsAre());
}

TEST_F(Repository, TheChecksumAgentFollowsItsFiles) {
  folder.write("m/1/model.onnx", "abc");
  folder.write("m/config.pbtxt",
               "model_repository_agents { agents { name: 'checksum' parameters {"
               "key: 'MD5:1/model.onnx' value: '900150983cd24fb0d6963f7d28e17f72' } } }");
  const auto source = models_of_repository(folder.path());
  EXPECT_NO_THROW(source->define("m", ""));
  folder.write("m/1/model.onnx", "abcd");
  EXPECT_THAT([&] { source->define("m", ""); },
              ThrowsMessage<InputError>(HasSubstr(":1: checksum: mismatched MD5")));
}

TEST_F(Repository, TritonsFlagsChooseAConfigurationAndRefuseToLoseHeaders) {
  const auto read = [&](const RepositoryOptions& options) {
    return models_of_repository(folder.path(), options)->define("m", "").versions.at(0);
  };
  folder.write("m/config.pbtxt", parameter("slo_ms", "1") + parameter("upstream", "localhost:9"));
  folder.write("m/configs/h100.pbtxt", parameter("slo_ms", "2"));
  EXPECT_EQ(read({.config_name = "h100", .forwards_headers = true}).spec.slo_ms, 2);
  EXPECT_EQ(read({.config_name = "t4"}).spec.slo_ms, 1);
  EXPECT_THROW(read({.forwards_headers = true}), InputError);
}

TEST_F(Repository, AnErrorNamesTheLineAndTheField) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\nmax_batchsize: 8", ":2: unknown field 'max_batchsize'; did you mean 'max_batch_size'?"},
      {"slo_ms: 8", ":1: unknown field 'slo_ms'; write parameters"},
      {"input {\n data_type: TYPE_FP33\n\n dims: 1 }", ":2: data_type: unknown value 'TYPE_FP33'"},
      {"\nmax_batch_size: eight", ":2: cannot read 'max_batch_size: eight'"},
      {"max_batch_size: 1\nmax_batch_size: 2", ":2: max_batch_size: this field is given twice"},
      {"input [ {\n name: 'x'\n\n", ":2: the file ends too soon"},
      {"\nmax_batch_size: -1", ":2: max_batch_size: must be from 0"},
      {"\nname: 'other'", ":2: name: 'other' is not the folder's name"},
      {"input [ { name: 'x' },\n { name: 'y'\n dims: -2 } ]", ":3: dims: [-2] is no shape"},
      {"input [ { name: 'x' },\n { name: 'x' } ]", ":2: name: the input 'x' is listed twice"},
      {"input { name: 'x' dims: 4\n reshape { shape: [ -1, 4 ] } }", ":2: reshape: [-1, 4] does"},
      {"output { name: 'y'\n label_filename: 'gone.txt' }", ":2: label_filename: "},
      {parameter("rate", "1") + parameter("slo_ms", "fast"), ":2: slo_ms: expected a plain number"},
      {"\n" + parameter("pad", "{bucket: [8]}"), ":2: unknown key 'bucket'; did you mean"},
      {"dynamic_batching { priority_levels: 2 }", ":1: default_priority_level: a level is from"},
      {"dynamic_batching { priority_levels: 2 default_priority_level: 1\n preserve_ordering: true "
       "}",
       ":2: preserve_ordering: "},
      {"instance_group {\n passive: true }", ":2: passive: "},
      {"\nruntime: 'libmine.so'", ":2: runtime: "},
      {parameter("TRITON_BATCH_STRATEGY_PATH", "s.so"), ":1: TRITON_BATCH_STRATEGY_PATH: "},
      {"model_repository_agents { agents { name: 'decrypt' } }", ":1: model_repository_agents: "},
      {"model_repository_agents { agents { name: 'checksum' parameters { key: 'MD5:gone' } } }",
       ":1: checksum: cannot read"},
      {"\nsequence_batching { oldest { } }", ":2: sequence_batching: "},
      {"model_transaction_policy {\n decoupled: true }", ":2: decoupled: "},
      {"input { name: 'x'\n allow_ragged_batch: true }", ":2: allow_ragged_batch: "},
      {"\nplatform: 'tensorrt_plan'", ":2: platform: cotenant runs ONNX, TorchScript, PT2 and"},
      {"backend: 'onnxruntme'", ":1: backend: unknown value 'onnxruntme'; did you mean"},
      {"platform: 'onnxruntime_onnx'\nbackend: 'pytorch'", ":2: backend: 'pytorch' does not go"},
      {"\nversion_policy { specific { versions: 4 } }", ":2: version_policy: it picks none"}};
  for (const auto& [text, said] : cases)
    EXPECT_THAT(refusal(text), HasSubstr("config.pbtxt" + said));
}

TEST_F(Repository, AStringThatTheProtocolCannotCarryIsRefused) {
  EXPECT_THAT(refusal(R"(input { name: "\377" })"), HasSubstr("UTF-8"));
}

TEST_F(Repository, AFingerprintFollowsTheWeightsAndIsNeverEmpty) {
  const auto fingerprint = [&] {
    return models_of_repository(folder.path())->define("m", "").versions.at(0).fingerprint;
  };
  folder.write("m/1/weights/w.bin", "1");
  const std::string first = fingerprint();
  EXPECT_NE(first, "");
  folder.write("m/1/.w.bin.part", "2");
  EXPECT_EQ(fingerprint(), first);
  folder.write("m/1/weights/w.bin", "22");
  EXPECT_NE(fingerprint(), first);
}

TEST_F(Repository, VersionPolicies) {
  for (const char* name : {"2", "10", "011", "12-old", ".13"}) {
    folder.write(fmt::format("m/{}/model.onnx", name), "");
  }
  EXPECT_THAT(versions(""), ElementsAre(10));
  EXPECT_THAT(versions("version_policy: { latest: { num_versions: 2 } }"), ElementsAre(10, 2));
  EXPECT_THAT(versions("version_policy: { all { } }"), ElementsAre(10, 2, 1));
  EXPECT_THAT(versions("version_policy { specific { versions: [1, 2, 7] } }"), ElementsAre(2, 1));
}

TEST_F(Repository, FindsTheModelsFile) {
  EXPECT_EQ(model("").path, folder.write("m/1/model.onnx", ""));
  const auto own = folder.write("m/1/net.onnx", "");
  EXPECT_EQ(model("default_model_filename: 'net.onnx'").path, own);
  const auto in_folder = folder.write("m/2/model.onnx/model.onnx", "");
  EXPECT_EQ(model("").path, in_folder);
  folder.write("m/3/model.pt", "");
  EXPECT_EQ(model("").declaration->platform, "pytorch_libtorch");
  folder.write("m/4/resnet.onnx", "");
  EXPECT_THAT(
      refusal(""),
      HasSubstr("no model.onnx, model.pt, model.pt2 or model.py; the folder holds resnet.onnx"));
  folder.write("m/5/model.py", "");
  EXPECT_EQ(model("").declaration->platform, "python");
  EXPECT_EQ(model(parameter("upstream", "localhost:9")).upstream, "localhost:9");

  folder.write(".git/HEAD", "");
  folder.write("README.md", "");
  EXPECT_THAT(models_of_repository(folder.path())->names(), ElementsAre("m"));
  EXPECT_THROW(models_of_repository(folder.path() / "m"), InputError);
}

TEST_F(Repository, ARequestsConfigurationStandsInAndStaysInTheModelsFolder) {
  const std::string json = R"({"max_batch_size": 4, "input": [{"name": "x", "dims": [2, "3"]}],
                               "parameters": {"slo_ms": {"string_value": "20"}}})";
  const ModelConfig read = define("nonsense", json).versions.at(0);
  EXPECT_EQ(read.spec.slo_ms, 20);
  EXPECT_THAT(read.declaration->inputs.at(0).dims, ElementsAre(2, 3));
  EXPECT_THAT(refusal("", R"({"max_batch": 4})"), HasSubstr("max_batch"));

  const std::string other = folder.write("other.onnx", "");
  for (const std::string& reaching : std::vector<std::string>{
           R"({"default_model_filename": "../../other.onnx"})",
           R"({"model_operations": {"op_library_filename": ["../other.onnx"]}})",
           R"({"model_operations": {"op_library_filename": ["libm.so.6"]}})",
           R"({"output": [{"name": "y", "label_filename": ")" + other + R"("}]})",
           R"({"parameters": {"sample_inputs": {"string_value": "../other.onnx"}}})"}) {
    EXPECT_THAT(refusal("", reaching), HasSubstr("inside the model's folder"));
  }
  EXPECT_THROW(models_of_repository(folder.path())->define("../m", ""), InputError);
}

TEST_F(Repository, TheReplyLeavesOutTheBatchAxisAndCanBeLoadedAgain) {
  folder.write("m/labels.txt", "cat\r\ndog\r\n");
  const ModelConfig read =
      model("max_batch_size: 8 output { name: 'y' label_filename: 'labels.txt' }" +
            parameter("slo_ms", "5"));
  EXPECT_THAT(labels_of(read.declaration.get(), "y"), ElementsAre("cat", "dog"));
  const Signature signature{{{"x", DataType::kFp32, {-1, 3}}}, {{"y", DataType::kFp32, {-1, 2}}}};
  const std::string json =
      config_reply_json({"m", "onnxruntime_onnx", signature, 8, read.declaration.get()});
  EXPECT_THAT(json, HasSubstr(R"("data_type":"TYPE_FP32","format":"FORMAT_NONE","dims":[3])"));
  EXPECT_THAT(json, ::testing::Not(HasSubstr("sequence_batching")));
  EXPECT_EQ(define("", json).versions.at(0).spec.slo_ms, 5);
}

std::string step(const std::string& name, const std::string& from, const std::string& to,
                 int version = -1) {
  return fmt::format(
      "step {{ model_name: '{}' model_version: {} input_map {{ key: 'x' value: '{}' }} "
      "output_map {{ key: 'y' value: '{}' }} }}\n",
      name, version, from, to);
}

std::string ensemble(const std::string& steps) {
  return "input { name: 'x' } output { name: 'y' } ensemble_scheduling {\n" + steps + "}\n";
}

TEST_F(Repository, NestedEnsemblesAreFlattenedInAnOrderThatRuns) {
  folder.write("inner/config.pbtxt", ensemble(step("a", "x", "t", 2) + step("b", "t", "y")));
  const std::string text =
      ensemble(step("a", "t", "y") + step("inner", "x", "t")) + parameter("slo_ms", "30");
  const PipelineConfig pipeline = define(text).pipeline.value_or(PipelineConfig());
  ASSERT_EQ(pipeline.spec.stages.size(), 3U);
  EXPECT_EQ(pipeline.spec.stages[2].name, "a (2)");
  EXPECT_THAT(pipeline.spec.stages[2].after, ElementsAre(1));
  EXPECT_THAT(pipeline.stage_versions, ElementsAre(2, -1, -1));
  EXPECT_EQ(pipeline.outputs.at("y").stage, 2);
  EXPECT_EQ(pipeline.spec.whole.slo_ms, 30);

  folder.write("inner/config.pbtxt", ensemble(step("b", "x", "y")));
  EXPECT_NE(define(text).pipeline.value_or(pipeline).fingerprint, pipeline.fingerprint);
}

TEST_F(Repository, AnEnsembleThatCannotRunIsRefused) {
  EXPECT_THAT(refusal(ensemble(step("a", "x", "t") + step("b", "u", "y"))),
              HasSubstr(":3: input_map: 'u' is neither"));
  EXPECT_THAT(refusal(ensemble(step("a", "x", "y") + step("b", "x", "y"))),
              HasSubstr(":3: output_map: 'y' is already"));
  EXPECT_THAT(refusal(ensemble(step("a", "x", "t"))), HasSubstr(":1: name: no step gives 'y'"));
  EXPECT_THAT(refusal(ensemble(step("a", "x", "y") + step("a", "t", "u") + step("b", "u", "t"))),
              HasSubstr("wait for each other"));
  EXPECT_THAT(refusal(ensemble(step("m", "x", "y"))), HasSubstr("hold each other"));
  EXPECT_THAT(refusal(ensemble(step("../a", "x", "y"))), HasSubstr(":2: model_name: "));
}

}  // namespace
}  // namespace cotenant::testing
