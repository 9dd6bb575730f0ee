#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cotenant {

// How a slice is cut and driven: its units, and how many batches run on it at once.
struct SliceSize {
  int units = 1;
  int streams = 1;
  auto operator<=>(const SliceSize&) const = default;
};

// One measurement: a row of the profile CSV.
struct ProfileRow {
  std::string model;
  std::string device;  // The name of the device that it was measured on. Empty stands for any.
  std::string shape;   // The inputs' shapes for one row of a batch, such as "3x224x224".
  SliceSize size;
  int batch = 1;
  double latency_ms = 0;  // Of one batch, while size.streams batches run at once.
  std::optional<double> memory_mib;
  std::optional<double> l2_util;
  std::optional<double> dram_util;
};

// One model's measurements on one size of slice, by batch size. Values between two batch sizes are
// interpolated. Below the smallest they are the smallest one's.
class Curve {
 public:
  // Adds a row, or replaces the one with the same batch size.
  void add(ProfileRow row);

  const std::vector<ProfileRow>& rows() const { return rows_; }
  int max_batch() const { return rows_.back().batch; }

  // These need batch <= max_batch(). The optional ones are empty where they were not measured.
  double latency_ms(double batch) const;
  std::optional<double> memory_mib(double batch) const;
  std::optional<double> l2_util(double batch) const;
  std::optional<double> dram_util(double batch) const;

 private:
  std::optional<double> interpolate(double batch, std::optional<double> ProfileRow::* field) const;

  std::vector<ProfileRow> rows_;  // By rising batch size.
};

using Curves = std::map<SliceSize, Curve>;

// All models' measurements.
class Profiles {
 public:
  // Where a model was measured at several shapes on one device, the largest shape counts.
  void add(const ProfileRow& row);

  // The model's curves on the device so named, or else those measured on no named device. A device
  // without a name also takes the model's curves if all of them are from one device. May be empty.
  const Curves& curves(const std::string& model, const std::string& device) const;
  const Curve* find(const std::string& model, const std::string& device, SliceSize size) const;

  std::vector<std::string> models() const;
  std::vector<ProfileRow> rows() const;

 private:
  std::map<std::string, std::map<std::string, Curves>> by_model_and_device_;
};

// The count of input elements that a ProfileRow::shape describes: "3x4+5" is 17. Zero if it is
// empty or not of that form.
double shape_elements(const std::string& shape);

}  // namespace cotenant
