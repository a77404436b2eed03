#include "broker/persistence/store/notes.h"

// trailer  a row's header with a count of 0 ‖ u64 durableEnd ‖ notes
// note     u8 1 ‖ u8 n ‖ producerKey[n] ‖ mark
//          u8 2 ‖ varint topic ‖ varint creator ‖ u16 n ‖ name[n]
//          u8 3 ‖ u8 n ‖ clientId[n] ‖ u8 isOnline
//          u8 4 ‖ varint cursor ‖ varint n ‖ n × (varint offset ‖ varint failedAttempts)
//          u8 5 ‖ varint session ‖ u16 packetId ‖ varint offset
//          u8 6 ‖ varint will
namespace pssp::store {
namespace {

enum class NoteKind : uint8_t {
  mark = 1,
  topic = 2,
  presence = 3,
  dead_letters = 4,
  packet_id = 5,
  will = 6
};

constexpr size_t kNotesAt = RowHeader::kBytes + sizeof(uint64_t);

void begin_note(ByteBuffer& out, NoteKind kind) {
  out.append_be(static_cast<uint8_t>(kind));
}

DeadLetterNote read_dead_letter_note(ByteReader& reader) {
  DeadLetterNote note{static_cast<CursorId>(reader.read_varint())};
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count) {
    note.originals.push_back({reader.read_varint(), static_cast<uint16_t>(reader.read_varint())});
  }
  return note;
}

Note read_note(ByteReader& reader) {
  switch (static_cast<NoteKind>(reader.read<uint8_t>())) {
    case NoteKind::mark:
      return MarkNote{reader.take_sized<uint8_t>(), Mark::read(reader)};
    case NoteKind::topic:
      return TopicNote{static_cast<TopicId>(reader.read_varint()), static_cast<int64_t>(reader.read_varint()),
                       std::string(reader.take_sized<uint16_t>())};
    case NoteKind::presence:
      return PresenceNote{std::string(reader.take_sized<uint8_t>()), reader.read<uint8_t>() != 0};
    case NoteKind::dead_letters:
      return read_dead_letter_note(reader);
    case NoteKind::packet_id:
      return PacketIdNote{static_cast<int64_t>(reader.read_varint()), reader.read<uint16_t>(),
                          reader.read_varint()};
    case NoteKind::will:
      return WillNote{static_cast<int64_t>(reader.read_varint())};
  }
  throw Damage("a commit has a note of an unknown kind");
}

}  // namespace

Trailer::Trailer() {
  bytes_.extend(kNotesAt);
}

void Trailer::add(const ProducerKey& producer, const Mark& mark) {
  begin_note(bytes_, NoteKind::mark);
  bytes_.append_sized<uint8_t>(producer.packed());
  mark.write(bytes_);
}

void Trailer::add(const TopicNote& note) {
  begin_note(bytes_, NoteKind::topic);
  bytes_.append_varint(note.topic);
  bytes_.append_varint(note.creator);
  bytes_.append_sized<uint16_t>(note.name);
}

void Trailer::add(const PresenceNote& note) {
  begin_note(bytes_, NoteKind::presence);
  bytes_.append_sized<uint8_t>(note.client_id);
  bytes_.append_be(static_cast<uint8_t>(note.is_online));
}

void Trailer::add(const DeadLetterNote& note) {
  begin_note(bytes_, NoteKind::dead_letters);
  bytes_.append_varint(note.cursor);
  bytes_.append_varint(note.originals.size());
  for (const DeadLetterNote::Original& original : note.originals) {
    bytes_.append_varint(original.offset);
    bytes_.append_varint(original.failed_attempts);
  }
}

void Trailer::add(const PacketIdNote& note) {
  begin_note(bytes_, NoteKind::packet_id);
  bytes_.append_varint(note.session);
  bytes_.append_be(note.packet_id);
  bytes_.append_varint(note.offset);
}

void Trailer::add(const WillNote& note) {
  begin_note(bytes_, NoteKind::will);
  bytes_.append_varint(note.will);
}

void Trailer::finish(RowHeader header, Offset durable_end, LogKey key) {
  store_be(bytes_.data() + RowHeader::kBytes, durable_end);
  header.bytes = bytes_.size();
  header.write(bytes_, key);
}

Offset Trailer::durable_end_of(std::string_view trailer) {
  return ByteReader(trailer.substr(RowHeader::kBytes)).read<uint64_t>();
}

void Trailer::for_each_note(std::string_view trailer, const std::function<void(Note)>& visit) {
  for (ByteReader reader(trailer.substr(kNotesAt)); !reader.at_end();) visit(read_note(reader));
}

}  // namespace pssp::store
