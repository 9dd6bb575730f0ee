#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "config/declaration.h"
#include "model/snapshot/code_changes.h"
#include "model/snapshot/snapshot.h"
#include "repository/python_config.h"
#include "repository/repository.h"
#include "scratch_folder.h"

namespace cotenant::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

class PythonModel : public ::testing::Test {
 protected:
  PythonModel() { folder.write("m/1/model.py", ""); }

  ModelConfig stored(const std::string& text, const std::string& json = "") const {
    folder.write("m/config.pbtxt", text);
    return models_of_repository(folder.path())->define("m", json).versions.at(0);
  }

  void expect_refusal(const std::string& text, const std::string& json, const char* words) const {
    EXPECT_THAT([&] { stored(text, json); }, ThrowsMessage<InputError>(HasSubstr(words)));
  }

  static std::string setting(const std::string& key, const std::string& value) {
    return fmt::format("parameters {{ key: '{}' value {{ string_value: '{}' }} }}\n", key, value);
  }

  std::vector<std::string> relative(const std::vector<std::filesystem::path>& files) const {
    std::vector<std::string> names;
    names.reserve(files.size());
    for (const auto& file : files) names.push_back(file.lexically_relative(folder.path()));
    return names;
  }

  ScratchFolder folder;
};

TEST_F(PythonModel, IsFoundByItsBackendOrItsFile) {
  for (const char* text :
       {"", "backend: 'python'", "backend: 'python' platform: 'pytorch_libtorch'",
        "default_model_filename: 'model.py'"}) {
    EXPECT_EQ(stored(text).declaration->platform, "python") << text;
  }
  expect_refusal("backend: 'pytorch'", "", "a python model of another back end");
  expect_refusal("backend: 'vllm'", "", "this is a vllm model");
  folder.write("m/1/model.pt", "");
  EXPECT_EQ(stored("").declaration->platform, "pytorch_libtorch");
}

TEST_F(PythonModel, KeepsItsOwnParameters) {
  const std::string own = setting("precision", "int8") + setting("pad", "yes") +
                          setting("rate", "16000") + setting("max_batches", "2");
  const ModelConfig model = stored(own);
  EXPECT_THAT(model.declaration->ignored, IsEmpty());
  EXPECT_EQ(model.spec.rate, 0);
  EXPECT_THAT(python_context(model, false).at("model_config"),
              HasSubstr(R"("pad":{"string_value":"yes"})"));
  EXPECT_EQ(stored(own + setting("slo_ms", "9")).spec.rate, 16000);
}

TEST_F(PythonModel, IsToldTritonsDefaults) {
  const auto context = python_context(
      stored("max_batch_size: 8 dynamic_batching {} instance_group { count: 2 }"), false);
  for (const char* part :
       {R"("name":"m")", R"("backend":"python")", R"("default_model_filename":"model.py")",
        R"("preferred_batch_size":[8])", R"("name":"m_0","count":2)", R"("kind":"KIND_CPU")",
        R"("latest":{"num_versions":1})", R"("parameters":{})"}) {
    EXPECT_THAT(context.at("model_config"), HasSubstr(part));
  }
  EXPECT_EQ(context.at("model_repository"), (folder.path() / "m").string());
}

TEST_F(PythonModel, ARequestChoosesNoCodeAndNoEnvironment) {
  folder.write("m/1/other.py", "");
  const std::string packed = setting("EXECUTION_ENV_PATH", "/envs/a.tar.gz");
  const auto environment = [](const char* path) {
    return fmt::format(R"({{"parameters":{{"EXECUTION_ENV_PATH":{{"string_value":"{}"}}}}}})",
                       path);
  };
  EXPECT_EQ(stored("", R"({"backend":"python","max_batch_size":4})").spec.max_batch, 4);
  EXPECT_EQ(stored(packed, environment("/envs/a.tar.gz")).path.filename(), "model.py");
  expect_refusal("", R"({"default_model_filename":"other.py"})", "a request cannot choose");
  expect_refusal("", R"({"default_model_filename":"../../x.py"})", "inside the model's folder");
  expect_refusal("", R"({"backend":"python","runtime":"other.py"})", "runtime: ");
  expect_refusal("", environment("/envs/b.tar.gz"), "EXECUTION_ENV_PATH: a request cannot");
  expect_refusal(packed, environment("/envs/b.tar.gz"), "EXECUTION_ENV_PATH: a request cannot");
  expect_refusal(packed, "{}", "EXECUTION_ENV_PATH: a request cannot");
  expect_refusal(setting("upstream", "http://127.0.0.1:9"), "{}", "backend: a request cannot");
  folder.write("m/1/model.onnx", "");
  expect_refusal("", R"({"backend":"python"})", "backend: a request cannot");
  expect_refusal("", R"({"platform":"python"})", "backend: a request cannot");
}

TEST_F(PythonModel, InARepositoryHasItsFolderButNoOtherVersion) {
  for (const char* name : {"m/1/a/b.py", "m/1/w.npy", "m/shared.py", "m/0/model.py", "m/1/.x.swp",
                           "m/1/__pycache__/b.pyc", "m/env/pyvenv.cfg", "m/env/x.py"}) {
    folder.write(name, "");
  }
  const CodeFiles files = find_code_files(stored(""));
  EXPECT_THAT(relative(files.modules), ElementsAre("m/1/a/b.py", "m/shared.py"));
  EXPECT_THAT(relative(files.data), ElementsAre("m/1/w.npy"));
}

TEST_F(PythonModel, ElsewhereHasOnlyWhatItsCodeNames) {
  for (const char* name : {"notes.txt", "train.py", "vocab.txt", "w/w.npy", "pkg/__init__.py",
                           "pkg/table.csv", "json/big.bin", "lazy.py"}) {
    folder.write(name, "");
  }
  folder.write("helper.py", "from pkg.tables import x\nload(f'{here}/w/w.npy', '/', '..', '')");
  const CodeFiles files =
      find_code_files({.path = folder.write("prepare.py",
                                            "import json, helper as h\r\nopen(\"vocab.txt\")\n"
                                            "import_module('lazy')")});
  EXPECT_THAT(relative(files.modules), ElementsAre("helper.py", "lazy.py", "pkg/__init__.py"));
  EXPECT_THAT(relative(files.data), ElementsAre("pkg/table.csv", "vocab.txt", "w/w.npy"));
}

TEST_F(PythonModel, ChangesWithItsOwnersFilesAndNotWithItsOwn) {
  const ModelConfig model = stored("");
  const std::string digest = digest_of(model);
  uint64_t last = code_generation(model);
  const auto changes_with = [&](const char* name) {
    folder.write(name, "1");
    const uint64_t before = std::exchange(last, code_generation(model));
    return last != before;
  };
  EXPECT_TRUE(changes_with("m/1/log.txt"));
  std::ofstream(journal_of_writes(), std::ios::app)
      << std::filesystem::canonical(folder.path() / "m/1/log.txt").string() << '\0';
  EXPECT_FALSE(changes_with("m/1/log.txt"));
  EXPECT_EQ(digest_of(model), digest);
  EXPECT_TRUE(changes_with("m/1/helper.py"));
  EXPECT_NE(digest_of(model), digest);

  for (int trial = 0; trial < 2; ++trial) {
    const FileStamps before = stamps_of(owners_files(model).data);
    EXPECT_TRUE(changes_with("m/1/native.bin"));
    note_trial(model, before);
  }
  EXPECT_FALSE(changes_with("m/1/native.bin"));
}

}  // namespace
}  // namespace cotenant::testing
