#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

struct cbor_item_t;

// A read-only view of libcbor's tree, for the small documents of App Attest.
namespace pssp::push_gateway {

// Valid as long as its document. A missing item, or one of another type, reads as nothing.
class CborItem {
 public:
  explicit CborItem(const cbor_item_t* item = nullptr) : item_(item) {}

  bool exists() const { return item_ != nullptr; }
  bool is_map() const;
  std::optional<std::string_view> bytes() const;
  std::optional<std::string_view> text() const;
  std::optional<int64_t> integer() const;
  std::vector<CborItem> elements() const;
  // A key that a map repeats is missing.
  CborItem operator[](std::string_view key) const;
  CborItem operator[](int64_t key) const;

 private:
  template <typename Predicate>
  CborItem find(Predicate is_key) const;

  const cbor_item_t* item_;
};

class CborDocument {
 public:
  static constexpr size_t kMaxItems = 128;

  // Takes one document off the front of `bytes`. If there is none, or it has more than kMaxItems items or an
  // indefinite length, root() does not exist.
  static CborDocument take(std::string_view& bytes);

  CborItem root() const { return CborItem(root_.get()); }

 private:
  struct Release {
    void operator()(cbor_item_t* item) const;
  };

  std::unique_ptr<cbor_item_t, Release> root_;
};

}  // namespace pssp::push_gateway
