#include "bench/load/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

constexpr size_t kJournalBlockBytes = 4 * kKiB;
constexpr size_t kJournalWriteBytes = kMiB;
constexpr size_t kJournalBytes = 32 * kJournalWriteBytes;

}  // namespace

Journal::Journal(const std::string& directory)
    : file_(open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600)),
      blocks_(static_cast<char*>(std::aligned_alloc(kJournalBlockBytes, kJournalWriteBytes)), &std::free) {
  if (!file_) throw_system_failure(concat("cannot create a file in ", printable(directory)));
  // Where direct I/O is refused, the same writes go through the page cache.
  fcntl(file_.get(), F_SETFL, O_DIRECT);
  add(std::string(kJournalBytes, '\0'));
  sync();
}

void Journal::sync() {
  if (gathered_.empty()) return;
  while (!gathered_.empty()) write_blocks(std::min(gathered_.size(), kJournalWriteBytes));
  if (fdatasync(file_.get()) != 0) throw_system_failure("cannot sync the relay's file");
}

void Journal::write_blocks(size_t bytes) {
  const size_t padded = (bytes + kJournalBlockBytes - 1) / kJournalBlockBytes * kJournalBlockBytes;
  gathered_.view().copy(blocks_.get(), bytes);
  gathered_.consume(bytes);
  if (position_ + padded > kJournalBytes) position_ = 0;
  if (pwrite(file_.get(), blocks_.get(), padded, static_cast<off_t>(position_)) < 0)
    throw_system_failure("cannot write to the relay's file");
  position_ += padded;
}

}  // namespace pssp::bench
