#include "config/plan_json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "config/text_file.h"
#include "util/error.h"

namespace cotenant {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr int kMostDepth = 16;

// A value that knows its place in the file, such as devices[0].slices[1].units.
class Field {
 public:
  Field(const Json& value, std::string file, std::string place)
      : value_(value), file_(std::move(file)), place_(std::move(place)) {}

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError("{}: {}{}{}", file_, place_, place_.empty() ? "" : ": ", cause);
  }

  bool has(const char* key) const { return value_.contains(key) && !value_[key].is_null(); }

  Field operator[](const char* key) const {
    if (!value_.is_object()) fail("expected an object, as `cotenant plan --json` prints");
    if (!has(key)) fail(fmt::format("'{}' is missing", key));
    return {value_[key], file_, place_.empty() ? key : place_ + "." + key};
  }

  std::vector<Field> list() const {
    if (!value_.is_array()) fail("expected a list");
    std::vector<Field> items;
    for (const Json& item : value_) {
      items.emplace_back(item, file_, fmt::format("{}[{}]", place_, items.size()));
    }
    return items;
  }

  std::string text() const {
    if (!value_.is_string()) fail("expected a name in quotes");
    return value_.get<std::string>();
  }

  double number(double least) const {
    if (!value_.is_number() || value_.get<double>() < least || value_.get<double>() > 1e12) {
      fail(fmt::format("expected a number from {:g} to 1e12", least));
    }
    return value_.get<double>();
  }

  int integer(int least) const {
    const double value = value_.is_number() ? value_.get<double>() : -1;
    if (value < least || value > 1 << 30 || value != std::floor(value)) {
      fail(fmt::format("expected a whole number of {} or more", least));
    }
    return static_cast<int>(value);
  }

 private:
  const Json& value_;
  std::string file_;
  std::string place_;
};

Json parse(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMostDepth)
      throw InputError("{}: it is nested too deeply for a plan", path.string());
    return true;
  };
  try {
    return Json::parse(text, limit_depth, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::parse_error& error) {
    const auto end = text.begin() + static_cast<ptrdiff_t>(std::min(error.byte, text.size()));
    throw InputError("{}:{}: this is not JSON; save a plan with `cotenant plan CONFIG --json`",
                     path.string(), 1 + std::count(text.begin(), end - (end > text.begin()), '\n'));
  } catch (const Json::out_of_range&) {
    throw InputError("{}: a number is too large", path.string());
  }
}

Slice read_slice(const Field& field) {
  Slice slice{{field["units"].integer(1), field.has("streams") ? field["streams"].integer(1) : 1}};
  for (const Field& model : field["models"].list()) {
    slice.models.push_back(
        {model["name"].text(), model["batch"].integer(1), model["rate"].number(0)});
  }
  return slice;
}

}  // namespace

Json plan_to_json(const Plan& plan) {
  Json json = {{"version", kVersion}, {"devices", Json::array()}};
  for (const DevicePlan& device : plan.devices) {
    Json slices = Json::array();
    for (const Slice& slice : device.slices) {
      Json models = Json::array();
      for (const auto& [name, batch, rate] : slice.models) {
        models.push_back({{"name", name}, {"batch", batch}, {"rate", rate}});
      }
      slices.push_back(
          {{"units", slice.size.units}, {"streams", slice.size.streams}, {"models", models}});
    }
    json["devices"].push_back({{"device", device.device}, {"slices", slices}});
  }
  for (const auto& [name, slo_ms] : plan.budgets) {
    json["budgets"].push_back({{"name", name}, {"slo_ms", slo_ms}});
  }
  return json;
}

Plan read_plan_json(const std::filesystem::path& path) {
  const Json json = parse(path);
  const Field top(json, path.string(), "");
  if (top["version"].integer(0) != kVersion) top["version"].fail("only version 1 can be read");
  Plan plan;
  for (const Field& field : top["devices"].list()) {
    const int position = static_cast<int>(plan.devices.size());
    DevicePlan device{field.has("device") ? field["device"].integer(0) : position};
    for (const Field& slice : field["slices"].list()) device.slices.push_back(read_slice(slice));
    plan.devices.push_back(std::move(device));
  }
  std::erase_if(plan.devices, [](const DevicePlan& device) { return device.slices.empty(); });
  if (top.has("budgets")) {
    for (const Field& budget : top["budgets"].list()) {
      plan.budgets.push_back({budget["name"].text(), budget["slo_ms"].number(1e-3)});
    }
  }
  return plan;
}

}  // namespace cotenant
