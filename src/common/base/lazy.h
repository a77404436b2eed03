#pragma once

#include <memory>

namespace pssp {

// A T that most owners never change, at the cost of one pointer until they do. Reading allocates nothing.
template <typename T>
class Lazy {
 public:
  // A value-initialised T, unless edit() has been called.
  const T& operator*() const { return value_ ? *value_ : kUnchanged; }
  const T* operator->() const { return &**this; }

  // The result stays in place until reset().
  T& edit() {
    if (!value_) [[unlikely]]
      value_ = std::make_unique<T>();
    return *value_;
  }
  // Null unless edit() has been called.
  T* edited() { return value_.get(); }
  void reset() { value_.reset(); }

 private:
  static inline const T kUnchanged{};

  std::unique_ptr<T> value_;
};

}  // namespace pssp
