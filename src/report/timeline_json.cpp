#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "config/text_file.h"
#include "report/timeline.h"
#include "util/error.h"
#include "util/text.h"

namespace cotenant::report {
namespace {

using Json = nlohmann::json;

// A JSON value that knows its way from the root, for errors.
class Field {
 public:
  Field(const Json& json, std::string where) : json_(&json), where_(std::move(where)) {}

  void require(bool holds, std::string_view expected) const {
    if (!holds) throw InputError("{}: expected {}", where_, expected);
  }

  void allow_keys(const std::vector<std::string>& known) const {
    require(json_->is_object(), "an object");
    for (const auto& [key, value] : json_->items()) {
      if (std::ranges::find(known, key) != known.end()) continue;
      throw InputError("{}: unknown key '{}'{}", where_, key, suggestion(key, known));
    }
  }

  // An absent key reads as null, and null as empty.
  Field operator[](const std::string& key) const {
    static const Json kNull;
    require(!present() || json_->is_object(), "an object");
    return {json_->contains(key) ? json_->at(key) : kNull, where_ + "." + key};
  }

  bool present() const { return !json_->is_null(); }

  std::string text(const std::string& otherwise = "") const {
    if (!present()) return otherwise;
    require(json_->is_primitive(), "text");
    return json_->is_string() ? json_->get<std::string>() : json_->dump();
  }

  double number(double otherwise = NAN) const {
    if (!present()) return otherwise;
    require(json_->is_number(), "a number");
    return json_->get<double>();
  }

  int count(int otherwise) const {
    const double value = number(otherwise);
    require(value >= 0 && value <= 1e6 && value == std::floor(value), "a whole number to 1000000");
    return static_cast<int>(value);
  }

  template <typename Read>
  auto list(Read read) const {
    require(!present() || json_->is_array(), "a list");
    std::vector<decltype(read(*this))> items;
    items.reserve(json_->size());
    for (size_t i = 0; i < json_->size(); ++i) {
      items.push_back(read(Field((*json_)[i], fmt::format("{}[{}]", where_, i))));
    }
    return items;
  }

 private:
  const Json* json_;
  std::string where_;
};

std::vector<std::string> read_texts(const Field& field) {
  return field.list([](const Field& item) { return item.text(); });
}

std::vector<double> read_numbers(const Field& field) {
  return field.list([](const Field& item) { return item.number(); });
}

Arm read_arm(const Field& field) {
  field.allow_keys({"name", "time_s", "models", "jobs"});
  Arm arm{field["name"].text(), read_numbers(field["time_s"])};
  field["time_s"].require(std::ranges::all_of(arm.time_s, [](double time) { return time >= 0; }) &&
                              std::ranges::is_sorted(arm.time_s),
                          "rising seconds from the start of the arm");
  const auto series = [&](const Field& values) {
    std::vector<double> numbers = read_numbers(values);
    values.require(numbers.empty() || numbers.size() == arm.time_s.size(),
                   fmt::format("{} values, one for each of time_s", arm.time_s.size()));
    return numbers;
  };
  arm.models = field["models"].list([&](const Field& model) {
    model.allow_keys({"name", "slo_ms", "latency_ms"});
    const Field slo = model["slo_ms"];
    return ModelSeries{model["name"].text(),
                       slo.present() ? std::optional(slo.number()) : std::nullopt,
                       series(model["latency_ms"])};
  });
  arm.jobs = field["jobs"].list([&](const Field& job) {
    job.allow_keys({"device", "share", "sleep"});
    return JobSeries{job["device"].text(), series(job["share"]), series(job["sleep"])};
  });
  return arm;
}

// Other keys are allowed here, so that the output of `plan --json` can be used as it is.
Slice read_slice(const Field& field) {
  return {{field["units"].count(1), field["streams"].count(1)},
          field["models"].list([](const Field& model) {
            return Placement{model["name"].text(), model["batch"].count(1),
                             model["rate"].number(0)};
          })};
}

Json parse(const std::filesystem::path& file) {
  try {
    return Json::parse(read_text_file(file));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw InputError("{}: not JSON:{}", file.string(), cause.substr(cause.find(']') + 1));
  }
}

}  // namespace

Timeline read_timeline(const std::filesystem::path& file) {
  const Json json = parse(file);
  const Field root(json, file.string() + ": $");
  root.allow_keys({"version", "title", "subtitle", "headlines", "summary", "latency_label", "arms",
                   "devices", "notes"});
  Timeline timeline;
  timeline.title = root["title"].text("cotenant");
  timeline.subtitle = root["subtitle"].text();
  timeline.headlines = root["headlines"].list([](const Field& item) {
    item.allow_keys({"value", "label"});
    return Headline{item["value"].text(), item["label"].text()};
  });
  timeline.summary = root["summary"].list(read_texts);
  timeline.latency_label = root["latency_label"].text(timeline.latency_label);
  timeline.arms = root["arms"].list(read_arm);
  timeline.plan.devices = root["devices"].list([&](const Field& device) {
    const int index = static_cast<int>(timeline.devices.size());
    timeline.devices.push_back({.units = device["units"].count(0)});
    return DevicePlan{index, device["slices"].list(read_slice)};
  });
  timeline.notes = read_texts(root["notes"]);
  return timeline;
}

}  // namespace cotenant::report
