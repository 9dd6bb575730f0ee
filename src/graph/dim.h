#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace cotenant::graph {

// An axis's length, or an element of a small tensor such as a shape: an integer times a product of
// symbols. One symbol is the number of rows. Whatever is no such product, a sum for one, is a new
// symbol. Dims that compare equal are equal on every input; others may or may not be.
class Dim {
 public:
  Dim(int64_t value = 0) : factor_(value) {}

  static Dim rows();

  // Unknown, but the same for any number of rows. A `least` below 0 says nothing of its sign.
  static Dim unknown(uint64_t id, int least);

  // An unknown function of the operands, which has the same result for the same `function`.
  static Dim derived(uint64_t function, const std::vector<Dim>& operands, int least = -1);

  std::optional<int64_t> constant() const;

  // Whether it depends on the number of rows.
  bool varies() const;

  // Whether it is known to be `bound` or more.
  bool is_at_least(int64_t bound) const;

  uint64_t hash() const;

  bool operator==(const Dim&) const = default;
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);

  // Nothing unless `b` divides `a` on every input.
  friend std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

  // The smaller of two lengths.
  friend Dim shorter(const Dim& a, const Dim& b);

  // The length that two axes broadcast to, where they do.
  friend Dim broadcast(const Dim& a, const Dim& b);

 private:
  struct Symbol {
    uint64_t id = 0;
    bool varies = false;
    int least = -1;
    uint64_t at_most = 0;  // The hash of a Dim that it never exceeds.
    auto operator<=>(const Symbol&) const = default;
  };
  explicit Dim(Symbol symbol) : factor_(1), symbols_{symbol} {}
  bool is_bounded_by(const Dim& other) const;

  int64_t factor_;
  std::vector<Symbol> symbols_;  // Sorted, and empty if the factor is 0.
};

using Dims = std::vector<Dim>;

// Of the axes from `first` up to, but not including, `end`.
Dim product(const Dims& dims, size_t first = 0, size_t end = SIZE_MAX);

// An id for a symbol or a function.
uint64_t id_of(std::string_view name, uint64_t number = 0);

}  // namespace cotenant::graph
