#include "broker/persistence/retained/value_table.h"

#include "broker/persistence/store/checksum.h"
#include "common/base/log.h"
#include "common/wire/frame.h"

// value  u8 flags ‖ varint offset ‖ varint sequence ‖ varint storedUnixMicroseconds ‖ varint expirySeconds
//        ‖ varint origin ‖ content
namespace pssp::retained {
namespace {

constexpr uint8_t kValueHasHeaders = 0x01;
constexpr uint8_t kValueIsQos2 = 0x02;

uint64_t blob_key_of(std::string_view topic) {
  return store::checksum(topic, 0);
}

store::Record read_value(std::string_view body) {
  ByteReader reader(body);
  store::Record value;
  const auto flags = reader.read<uint8_t>();
  value.has_headers = (flags & kValueHasHeaders) != 0;
  value.traits.is_qos2 = (flags & kValueIsQos2) != 0;
  value.offset = reader.read_varint();
  value.sequence = reader.read_varint();
  value.stored_unix_us = reader.read_varint();
  value.expiry_seconds = reader.read_varint();
  value.traits.origin = reader.read_varint();
  value.content = reader.rest();
  return value;
}

}  // namespace

void ValueTable::for_each(const std::function<void(const store::Record&)>& visit) {
  for (store::Query query = database_.query("SELECT topic, data FROM retained"); query.next();) {
    const std::string_view topic = query.bytes(0);
    if (const std::optional<std::string_view> body = store::open_blob(query.bytes(1), blob_key_of(topic))) {
      visit(read_value(*body));
    } else {
      log::warning("a retained value is damaged, and is left out", {{"topic", topic}});
    }
  }
}

std::optional<store::Offset> ValueTable::saved_before() {
  store::Query query = database_.query("SELECT saved_before FROM retained_state");
  return query.next() ? std::optional(query.integer(0)) : std::nullopt;
}

void ValueTable::write(const store::Record& value) {
  const std::string_view topic = wire::topic_of(value.content);
  ByteBuffer blob;
  store::begin_blob(blob);
  blob.append_be<uint8_t>((value.has_headers ? kValueHasHeaders : 0) |
                          (value.traits.is_qos2 ? kValueIsQos2 : 0));
  for (const uint64_t field : {value.offset, value.sequence, value.stored_unix_us,
                               uint64_t{value.expiry_seconds}, value.traits.origin}) {
    blob.append_varint(field);
  }
  blob.append(value.content);
  store::finish_blob(blob, blob_key_of(topic));
  database_.run(
      "INSERT INTO retained VALUES (?, ?, ?) "
      "ON CONFLICT (topic) DO UPDATE SET stored_us = excluded.stored_us, data = excluded.data",
      topic, value.stored_unix_us, store::Blob{blob.view()});
}

void ValueTable::erase(std::string_view topic) {
  database_.run("DELETE FROM retained WHERE topic = ?", topic);
}

void ValueTable::set_saved_before(store::Offset offset) {
  database_.run("INSERT OR REPLACE INTO retained_state VALUES (1, ?)", offset);
}

}  // namespace pssp::retained
