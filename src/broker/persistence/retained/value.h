#pragma once

#include <memory>
#include <string>

#include "broker/persistence/store/row.h"
#include "common/wire/frame.h"

// The last value of each topic, for both protocols (docs/retained.md). All of it belongs to the persistence
// thread.
namespace pssp::retained {

// A message that is held apart from the log: a retained value, or a QoS 0 message on its way through this
// thread. It is immutable, and the cores share it.
class Value {
 public:
  // Copies the content. A message at QoS 0 was never in the log, and has offset 0.
  explicit Value(const store::Record& record) : content_(record.content), record_(record) {
    record_.content = content_;
  }
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  // Its `topic` means nothing, since a value goes by its topic's name.
  const store::Record& record() const { return record_; }
  std::string_view topic() const { return wire::topic_of(content_); }

 private:
  std::string content_;
  store::Record record_;
};

using ValuePtr = std::shared_ptr<const Value>;

inline size_t payload_bytes_of(const store::Record& record) {
  return wire::parse_content(record.content, record.has_headers).value().payload.size();
}

// What a value counts towards retention.retained_max_bytes: its content, and about what holding it takes.
inline size_t bytes_of(const store::Record& record) {
  constexpr size_t kOverheadBytes = 256;
  return record.content.size() + kOverheadBytes;
}

}  // namespace pssp::retained
