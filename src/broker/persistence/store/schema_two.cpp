#include "broker/persistence/store/schema_two.h"

#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// A row is a blob whose key is its first offset:
// body    u64 storedUnixMicroseconds ‖ u32 count ‖ count records ‖ marks
// record  u8 flags ‖ varint topic ‖ varint sequence ‖ [varint expirySeconds] ‖ varint n ‖ content[n]
// mark    varint principal ‖ u8 n ‖ producerId[n] ‖ varint publishId
namespace pssp::store::schema_two {
namespace {

constexpr uint8_t kHasHeaders = 0x01;
constexpr uint8_t kHasExpiry = 0x02;

// The write-ahead log is laid out in "Database File Format", section 4, of SQLite's documentation.
constexpr size_t kWalHeaderBytes = 32;
constexpr size_t kWalSaltAt = 16;
constexpr size_t kFrameHeaderBytes = 24;
constexpr size_t kFrameSaltAt = 8;
constexpr size_t kSaltBytes = 8;
constexpr size_t kWalSumBytes = 8;  // It ends both headers.

struct WalSum {
  uint32_t first = 0;
  uint32_t second = 0;

  static WalSum ending(std::string_view header) {
    ByteReader reader(header.substr(header.size() - kWalSumBytes));
    return {reader.read<uint32_t>(), reader.read<uint32_t>()};
  }

  WalSum after(std::string_view bytes, bool is_big_endian) const {
    WalSum sum = *this;
    for (ByteReader reader(bytes); !reader.at_end();) {
      const auto word = [&] {
        const auto value = reader.read<uint32_t>();
        return is_big_endian ? value : __builtin_bswap32(value);
      };
      sum.first += word() + sum.second;
      sum.second += word() + sum.first;
    }
    return sum;
  }

  bool operator==(const WalSum&) const = default;
};

// `which` is SQLITE_FCNTL_FILE_POINTER or SQLITE_FCNTL_JOURNAL_POINTER. False at the end of that file.
bool read_raw(Database& database, int which, uint64_t position, std::string& into) {
  sqlite3_file* file = nullptr;
  sqlite3_file_control(database.handle(), "main", which, static_cast<void*>(&file));
  if (file == nullptr || file->pMethods == nullptr) return false;
  const int result = file->pMethods->xRead(file, into.data(), into.size(), position);
  if (result != SQLITE_OK && result != SQLITE_IOERR_SHORT_READ)
    throw StorageError(concat("cannot read ", printable(database.path()), ": ", sqlite3_errstr(result)));
  return result == SQLITE_OK;
}

// The last frame of the last whole transaction that follows the end of another one behind a break; empty if
// there is none. Each frame's sum goes on from the sum that the frame before it records, so those can still
// be checked.
std::string last_commit_behind_break(Database& database, std::string_view header, bool is_header_sound) {
  const bool is_big_endian = (header[3] & 1) != 0;
  std::string salt(is_header_sound ? header.substr(kWalSaltAt, kSaltBytes) : "");
  WalSum previous = WalSum::ending(header);
  bool is_broken = !is_header_sound;
  bool is_in_whole_transaction = false;
  std::string last_commit;
  std::string frame(kFrameHeaderBytes + database.integer("PRAGMA page_size"), '\0');
  for (uint64_t position = kWalHeaderBytes; read_raw(database, SQLITE_FCNTL_JOURNAL_POINTER, position, frame);
       position += frame.size()) {
    const std::string_view bytes = frame;
    if (salt.empty()) salt = bytes.substr(kFrameSaltAt, kSaltBytes);
    const WalSum recorded = WalSum::ending(bytes.substr(0, kFrameHeaderBytes));
    // Frames with another salt are left over from before the last checkpoint.
    const bool is_current = bytes.substr(kFrameSaltAt, kSaltBytes) == salt;
    const bool is_sound =
        is_current && previous.after(bytes.substr(0, kFrameSaltAt), is_big_endian)
                              .after(bytes.substr(kFrameHeaderBytes), is_big_endian) == recorded;
    const bool is_commit = is_current && ByteReader(bytes.substr(sizeof(uint32_t))).read<uint32_t>() != 0;
    previous = recorded;
    is_broken |= !is_sound;
    is_in_whole_transaction &= is_sound;
    if (is_commit && is_in_whole_transaction) last_commit = frame;
    if (is_commit && is_broken) is_in_whole_transaction = true;
  }
  return last_commit;
}

}  // namespace

ParsedRow parse_row(Offset first_offset, std::string_view blob) {
  const std::optional<std::string_view> body = open_blob(blob, first_offset);
  if (!body) return {};
  ByteReader reader(*body);
  auto row = std::make_shared<Row>(first_offset, reader.read<uint64_t>(), blob.size());
  for (auto count = reader.read<uint32_t>(); count > 0 && reader.ok(); --count) {
    Record record;
    const auto flags = reader.read<uint8_t>();
    record.has_headers = (flags & kHasHeaders) != 0;
    record.topic = reader.read_varint();
    record.sequence = reader.read_varint();
    if ((flags & kHasExpiry) != 0) record.expiry_seconds = reader.read_varint();
    record.content = reader.take(reader.read_varint());
    row->add(record);
  }
  ParsedRow parsed{std::move(row)};
  while (reader.ok() && !reader.at_end()) {
    parsed.marks.push_back(
        {{static_cast<int64_t>(reader.read_varint()), reader.take_sized<uint8_t>()}, reader.read_varint()});
  }
  return reader.ok() ? std::move(parsed) : ParsedRow();
}

uint64_t carried_bytes_of(CursorId id, std::string_view state) {
  constexpr int kFieldsBefore = 5;
  ByteReader reader(open_blob(state, id).value_or(std::string_view()));
  for (int field = 0; field < kFieldsBefore; ++field) reader.read_varint();
  return reader.read_varint();
}

// A crash can tear one transaction, but then no whole one follows it.
bool has_lost_commits(Database& database) {
  std::string page(database.integer("PRAGMA page_size"), '\0');
  std::string header(kWalHeaderBytes, '\0');
  if (!read_raw(database, SQLITE_FCNTL_JOURNAL_POINTER, 0, header)) return false;
  if (header == std::string(kWalHeaderBytes, '\0')) return false;  // A clean stop blanked it.
  const bool is_header_sound = WalSum().after(header.substr(0, kWalHeaderBytes - kWalSumBytes),
                                              (header[3] & 1) != 0) == WalSum::ending(header);
  const std::string last_commit = last_commit_behind_break(database, header, is_header_sound);
  if (last_commit.empty() || is_header_sound) return !last_commit.empty();

  // The header is rewritten only after a checkpoint, so behind a torn one the database has the last page too.
  const uint64_t page_number = ByteReader(last_commit).read<uint32_t>();
  return !read_raw(database, SQLITE_FCNTL_FILE_POINTER, (page_number - 1) * page.size(), page) ||
         !last_commit.ends_with(page);
}

}  // namespace pssp::store::schema_two
