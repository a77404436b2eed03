#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/store/store.h"

// The store's steps, each followed by standing still until the disk has done it.
namespace pssp::test {

// Commits what fill(Append&) adds. Returns its postings, or null if the disk had no room.
template <typename Fill>
std::optional<std::vector<store::Posting>> commit_and_wait(store::Store& store, uint64_t unix_us,
                                                           size_t bytes, Fill fill) {
  using Readiness = store::LogWriter::Readiness;
  for (Readiness readiness = Readiness::busy;
       (readiness = store.writer.prepare(bytes)) != Readiness::ready;) {
    if (readiness == Readiness::full) return std::nullopt;
    store.files.keep_up({}, store.log.bytes(), store.log.begin());
    store.wait_until_idle();
  }
  store::Append append = store.writer.begin_append(unix_us, bytes);
  fill(append);
  std::optional<std::vector<store::Posting>> stored;
  store.writer.write(std::move(append), [&stored](auto postings) {
    if (postings) stored.emplace(postings->begin(), postings->end());
  });
  while (store.writer.is_writing()) store.disk.wait();
  return stored;
}

inline void remove_oldest_segment(store::Store& store) {
  const store::Segment oldest = store.log.segments().front();
  PSSP_CHECK(store.committer.commit([&](store::Transaction& transaction) {
    store.files.release(transaction, oldest.file);
    store.log.remove(transaction, oldest.id);
  }));
  store.wait_until_idle();
}

}  // namespace pssp::test
