#pragma once

#include <memory>
#include <utility>

#include "common/base/bytes.h"

namespace pssp {

// A growable queue of bytes for hot paths: unlike std::string it does not zero what it adds, drops a prefix
// in constant time, and keeps its address when moved. Anything that adds bytes may move the contents.
class ByteBuffer {
 public:
  ByteBuffer() = default;
  explicit ByteBuffer(std::string_view bytes) { append(bytes); }
  ByteBuffer(ByteBuffer&& other) noexcept { swap(other); }
  ByteBuffer& operator=(ByteBuffer&& other) noexcept {
    ByteBuffer(std::move(other)).swap(*this);
    return *this;
  }

  char* data() { return storage_.get() + begin_; }
  const char* data() const { return storage_.get() + begin_; }
  size_t size() const { return end_ - begin_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return begin_ == end_; }
  std::string_view view() const { return {data(), size()}; }

  // Makes room for `bytes` more.
  void reserve(size_t bytes) {
    if (capacity_ - end_ < bytes) make_room(bytes);
  }

  // Adds `bytes` uninitialised bytes and returns where they start.
  char* extend(size_t bytes) {
    reserve(bytes);
    end_ += bytes;
    return storage_.get() + (end_ - bytes);
  }

  void append(std::string_view bytes) {
    if (!bytes.empty()) std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
  }

  template <std::unsigned_integral T>
  void append_be(T value) {
    store_be(extend(sizeof value), value);
  }

  // A length of type T, which must hold it, then the bytes.
  template <std::unsigned_integral T>
  void append_sized(std::string_view bytes) {
    append_be(static_cast<T>(bytes.size()));
    append(bytes);
  }

  void append_varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) *extend(1) = static_cast<char>(value | 0x80);
    *extend(1) = static_cast<char>(value);
  }

  // Drops the first `bytes`.
  void consume(size_t bytes) {
    begin_ += bytes;
    if (begin_ == end_) clear();
  }

  // Keeps the first `bytes`.
  void truncate(size_t bytes) { end_ = begin_ + bytes; }

  // Keeps the memory.
  void clear() { begin_ = end_ = 0; }

  void swap(ByteBuffer& other) noexcept {
    std::swap(storage_, other.storage_);
    std::swap(capacity_, other.capacity_);
    std::swap(begin_, other.begin_);
    std::swap(end_, other.end_);
  }

 private:
  void make_room(size_t bytes);

  std::unique_ptr<char[]> storage_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace pssp
