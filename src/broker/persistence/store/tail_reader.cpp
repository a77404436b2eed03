#include "broker/persistence/store/tail_reader.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::store {
namespace {

constexpr size_t kReplayWindowBytes = kMiB;
// The rest of a file is searched only if this much after the last commit has a trace of a later one. That
// keeps the usual start short, and is more than a commit of ordinary messages, so one bad block cannot hide
// the next.
constexpr size_t kLookAheadBytes = 3 * kMiB;

}  // namespace

std::string_view TailReader::view(uint64_t position, size_t bytes) {
  if (position >= file_bytes_) return {};
  const uint64_t end = std::min(position + bytes, file_bytes_);
  if (position < window_position_ || end > window_position_ + window_.size()) {
    window_position_ = round_down_to_block(position);
    window_.resize(std::max(end, std::min(position + kReplayWindowBytes, file_bytes_)) - window_position_);
    disk_.read_now(tail_.file, window_position_, window_);
  }
  return window_.view().substr(position - window_position_, file_bytes_ - position);
}

std::optional<RowHeader> TailReader::own_header_at(uint64_t position) {
  const std::optional<RowHeader> header = RowHeader::read(view(position, RowHeader::kBytes));
  return header && header->segment == tail_.segment ? header : std::nullopt;
}

void TailReader::check_not_newer() {
  const std::optional<RowHeader> first = RowHeader::read(view(0, RowHeader::kBytes));
  if (first && first->segment > tail_.segment && !row_at(0, *first).empty()) {
    throw Damage(concat(log_file_name(tail_.file), " is newer than the database, which has lost commits"));
  }
}

std::string_view TailReader::row_at(uint64_t position, const RowHeader& header) {
  if (header.bytes > file_bytes_ - position) return {};
  const std::string_view row = view(position, header.bytes).substr(0, header.bytes);
  return is_sound_row(row, key_) ? row : std::string_view();
}

std::optional<TailReader::Commit> TailReader::next() {
  if (position_ == 0) check_not_newer();
  Commit commit{position_};
  for (uint64_t position = position_;; position += commit.rows.back()->bytes().size()) {
    const std::optional<RowHeader> header = own_header_at(position);
    if (!header) return std::nullopt;
    if (header->is_trailer()) {
      commit.trailer = row_at(position, *header);
      if (commit.trailer.empty() || commit.rows.empty()) return std::nullopt;
      position_ = round_up_to_block(position + header->bytes);
      return commit;
    }
    commit.rows.push_back(Row::parse(view(position, header->bytes), key_));
    if (!commit.rows.back()) return std::nullopt;
  }
}

Offset TailReader::durable_end_beyond() {
  Offset durable_end = 0;
  // Payloads can be full of what looks like a trailer, and real ones cannot add up to more than the file.
  uint64_t checked_bytes = 0;
  uint64_t end = std::min(position_ + kLookAheadBytes, file_bytes_);
  for (uint64_t position = position_;
       position + RowHeader::kBytes <= end && checked_bytes <= 2 * file_bytes_;) {
    const std::string_view bytes = view(position, RowHeader::kBytes);
    const size_t start = find_row_start(bytes, 0);
    if (start == std::string_view::npos) {
      // The last bytes are looked at again, since a header may start among them.
      position += bytes.size() - RowHeader::kBytes + 1;
      continue;
    }
    position += start;
    if (const std::optional<RowHeader> header = own_header_at(position)) {
      end = file_bytes_;
      if (header->is_trailer() && header->bytes <= file_bytes_ - position) checked_bytes += header->bytes;
      const std::string_view trailer = header->is_trailer() ? row_at(position, *header) : std::string_view();
      if (!trailer.empty()) durable_end = std::max(durable_end, Trailer::durable_end_of(trailer));
    }
    ++position;
  }
  return durable_end;
}

}  // namespace pssp::store
