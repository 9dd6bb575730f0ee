#include "graph/dim.h"

#include <algorithm>
#include <functional>
#include <iterator>

namespace cotenant::graph {
namespace {

uint64_t mixed(uint64_t seed, uint64_t value) {
  uint64_t bits = (seed + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 29) ^ value) * 0x94D049BB133111EB;
  return bits ^ (bits >> 32);
}

// For a function whose operands commute.
Dims in_order(const Dim& a, const Dim& b) { return a.hash() < b.hash() ? Dims{a, b} : Dims{b, a}; }

int least_of_both(const Dim& a, const Dim& b) {
  if (a.is_at_least(1) && b.is_at_least(1)) return 1;
  return a.is_at_least(0) && b.is_at_least(0) ? 0 : -1;
}

}  // namespace

uint64_t id_of(std::string_view name, uint64_t number) {
  return mixed(std::hash<std::string_view>()(name), number);
}

Dim Dim::rows() { return Dim(Symbol{.id = id_of("rows"), .varies = true, .least = 1}); }

Dim Dim::unknown(uint64_t id, int least) { return Dim(Symbol{.id = id, .least = least}); }

Dim Dim::derived(uint64_t function, const Dims& operands, int least) {
  Symbol symbol{.id = function, .least = least};
  for (const Dim& operand : operands) {
    symbol.id = mixed(symbol.id, operand.hash());
    symbol.varies = symbol.varies || operand.varies();
  }
  return Dim(symbol);
}

std::optional<int64_t> Dim::constant() const {
  return symbols_.empty() ? std::optional(factor_) : std::nullopt;
}

bool Dim::varies() const { return std::ranges::any_of(symbols_, &Symbol::varies); }

bool Dim::is_at_least(int64_t bound) const {
  if (symbols_.empty()) return factor_ >= bound;
  const int least = std::ranges::min(symbols_, {}, &Symbol::least).least;
  return factor_ > 0 && least >= 0 && (least == 0 ? 0 : factor_) >= bound;
}

uint64_t Dim::hash() const {
  uint64_t hash = mixed(0, factor_);
  for (const Symbol& symbol : symbols_) hash = mixed(hash, symbol.id);
  return hash;
}

bool Dim::is_bounded_by(const Dim& other) const {
  return factor_ == 1 && symbols_.size() == 1 && symbols_[0].at_most == other.hash();
}

Dim operator*(const Dim& a, const Dim& b) {
  Dim result;
  if (__builtin_mul_overflow(a.factor_, b.factor_, &result.factor_)) {
    return Dim::derived(id_of("*"), in_order(a, b));
  }
  // Squaring again and again would otherwise double the list each time.
  if (a.symbols_.size() + b.symbols_.size() > 32) return Dim::derived(id_of("*"), in_order(a, b));
  if (result.factor_ != 0) {
    std::ranges::merge(a.symbols_, b.symbols_, std::back_inserter(result.symbols_));
  }
  return result;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  Dim sum = a;
  if (a.symbols_ != b.symbols_ || __builtin_add_overflow(a.factor_, b.factor_, &sum.factor_)) {
    const bool is_length = a.is_at_least(0) && b.is_at_least(0);
    const int least = is_length && (a.is_at_least(1) || b.is_at_least(1)) ? 1 : least_of_both(a, b);
    return Dim::derived(id_of("+"), in_order(a, b), least);
  }
  return sum.factor_ == 0 ? Dim() : sum;
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b.factor_ <= 0 || a.factor_ % b.factor_ != 0) return std::nullopt;
  if (!std::ranges::includes(a.symbols_, b.symbols_)) return std::nullopt;
  Dim quotient(a.factor_ / b.factor_);
  std::ranges::set_difference(a.symbols_, b.symbols_, std::back_inserter(quotient.symbols_));
  return quotient;
}

Dim shorter(const Dim& a, const Dim& b) {
  if (a == b) return a;
  if (a.constant() && b.constant()) return std::min(a.factor_, b.factor_);
  Dim result = Dim::derived(id_of("min"), in_order(a, b), least_of_both(a, b));
  // A table of positions is cut to a text's length, and then broadcast against that text.
  const Dims both = in_order(a, b);
  result.symbols_[0].at_most = (both[0].constant() ? both[1] : both[0]).hash();
  return result;
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.constant()) return a;
  if (b.constant()) return b;
  if (b.is_at_least(1) && b.is_bounded_by(a)) return a;
  if (a.is_at_least(1) && a.is_bounded_by(b)) return b;
  return Dim::derived(id_of("broadcast"), in_order(a, b), std::max(least_of_both(a, b), 0));
}

Dim product(const Dims& dims, size_t first, size_t end) {
  Dim result = 1;
  for (size_t axis = first; axis < std::min(end, dims.size()); ++axis) result = result * dims[axis];
  return result;
}

}  // namespace cotenant::graph
