#include "broker/persistence/recovery/row_scan.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// A serving broker's commit shares the disk with one read of this size.
constexpr size_t kScanWindowBytes = 256 * kKiB;

}  // namespace

using store::RowHeader;

RowScan::RowScan(const std::string& folder, store::FileId file, store::LogKey key, uint64_t begin,
                 uint64_t end)
    : key_(key), position_(begin), end_(end) {
  const std::string path = concat(folder, '/', store::log_file_name(file));
  file_.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) throw_system_failure("cannot open " + printable(path));
  end_ = std::min<uint64_t>(end_, status.st_size);
  // Where direct I/O is refused, the same reads go through the page cache.
  fcntl(file_.get(), F_SETFL, O_DIRECT);
}

bool RowScan::read(uint64_t position, char* into, size_t bytes) const {
  const ssize_t got = pread(file_.get(), into, bytes, position);
  std::fill(into + std::max<ssize_t>(got, 0), into + bytes, '\0');
  return got >= 0;
}

std::string_view RowScan::view(size_t bytes) {
  if (position_ + bytes > window_position_ + window_.size()) {
    window_position_ = store::round_down_to_block(position_);
    window_.resize(std::min(position_ + std::max(bytes, kScanWindowBytes), end_) - window_position_);
    if (!read(window_position_, window_.data(), window_.size())) {
      for (size_t at = 0; at < window_.size(); at += store::kBlockBytes)
        read(window_position_ + at, window_.data() + at, store::kBlockBytes);
    }
  }
  return window_.view().substr(position_ - window_position_, end_ - position_);
}

std::optional<RowScan::Found> RowScan::next() {
  while (position_ + RowHeader::kBytes <= end_) {
    const std::string_view ahead = view(RowHeader::kBytes);
    if (const size_t start = store::find_row_start(ahead, 0); start != 0) {
      // The last bytes are looked at again, since a header may start among them.
      position_ += std::min(start, ahead.size() - RowHeader::kBytes + 1);
      continue;
    }
    const std::optional<RowHeader> header = RowHeader::read(ahead);
    if (header && header->bytes <= end_ - position_) {
      const Found found{*header, position_, view(header->bytes).substr(0, header->bytes)};
      if (store::is_sound_row(found.bytes, key_)) {
        position_ += header->bytes;
        return found;
      }
    }
    ++position_;
  }
  return std::nullopt;
}

}  // namespace pssp::recovery
