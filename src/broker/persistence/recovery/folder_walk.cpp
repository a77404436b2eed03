#include "broker/persistence/recovery/folder_walk.h"

#include <algorithm>
#include <set>

#include "broker/persistence/recovery/row_scan.h"

namespace pssp::recovery {

FolderWalk::FolderWalk(Source& source, const Catalog& catalog, Findings& findings, const RowVisitor& visit)
    : source_(source),
      catalog_(catalog),
      findings_(findings),
      disk_(source.database().path(), {}),
      durable_end_(catalog.durable_end) {
  std::optional<store::Disk::Listing> listing = disk_.list();
  if (!catalog.has_folder && (!listing || listing->files.empty())) return;
  if (!listing) {
    may_lack_last_messages_ = true;
    findings.add("the folder ", printable(disk_.folder()), ", which holds the messages, is missing");
    return;
  }
  listing_ = std::move(*listing);

  const size_t findings_before = findings.count();
  check_stamp();
  check_files();
  if (catalog.is_outline_sound && !lost_commits_) check_tails();
  if (!catalog.is_outline_sound || findings.count() > findings_before) {
    const FolderSearch search(disk_.folder(), listing_, catalog.key);
    search.read(catalog.tail_offset.value_or(0), visit);
    // Without one row of ours, the folder is another database's, and ours is gone.
    may_lack_last_messages_ |= !is_stamp_sound_ && search.is_empty();
    return;
  }

  for (const store::Segment& segment : catalog.segments) read_segment(segment, visit);
  for (const store::TailFile& tail : catalog.tails) {
    store::TailReader reader = reader_of(tail);
    while (const std::optional<store::TailReader::Commit> commit = reader.next()) {
      visit.trailer(commit->trailer);
      for (const store::RowPtr& row : commit->rows) visit.row(*row);
    }
  }
}

void FolderWalk::check_stamp() {
  const std::optional<uint64_t> commits = store::read_stamp(listing_.stamp, catalog_.key);
  is_stamp_sound_ = commits.has_value();
  lost_commits_ = commits > catalog_.commits;
  if (!is_stamp_sound_) {
    findings_.add("the folder ", printable(disk_.folder()),
                  " belongs to another database, or its stamp is damaged");
  } else if (lost_commits_) {
    findings_.add("the database has lost ", *commits - catalog_.commits,
                  " commits that its folder has seen: its write-ahead log is damaged or missing, or it is an "
                  "older copy");
  }
}

// A database that has lost commits names files that were rightly removed since, so that is no further
// finding.
void FolderWalk::check_files() {
  if (lost_commits_) return;
  std::set<store::FileId> named;
  const auto check = [&](store::FileId file) {
    if (!named.insert(file).second) findings_.add("the file ", store::log_file_name(file), " is named twice");
    const bool exists = listing_.files.contains(file);
    if (!exists)
      findings_.add("the file ", printable(disk_.folder()), '/', store::log_file_name(file), " is missing");
    return exists;
  };
  for (const store::TailFile& tail : catalog_.tails) may_lack_last_messages_ |= !check(tail.file);
  for (const store::Segment& segment : catalog_.segments) {
    check(segment.file);
    const std::optional<store::Layout> layout = layout_of(segment);
    const auto is_beyond = [&](const store::Chunk& chunk) {
      return chunk.position + chunk.bytes > segment.file_bytes;
    };
    if (!layout || std::any_of(layout->chunks().begin(), layout->chunks().end(), is_beyond))
      findings_.add("segment ", segment.id, ": the layout of its file is damaged");
  }
  source_.read("SELECT segment FROM layouts EXCEPT SELECT id FROM segments",
               [this](const Statement& row) { findings_.add("segment ", row.integer(0), " is missing"); });
}

// The same test as a broker's start makes: a commit that is not whole is damaged if anything durable follows.
void FolderWalk::check_tails() {
  store::Offset end = catalog_.tail_offset.value();
  bool is_whole = true;
  try {
    for (const store::TailFile& tail : catalog_.tails) {
      if (!listing_.files.contains(tail.file)) continue;
      store::TailReader reader = reader_of(tail);
      while (const std::optional<store::TailReader::Commit> commit = reader.next()) {
        is_whole &= commit->rows.front()->first_offset() == end;
        if (is_whole) end = commit->rows.back()->end_offset();
      }
      durable_end_ = std::max(durable_end_, reader.durable_end_beyond());
    }
  } catch (const store::Damage&) {
    lost_commits_ = true;
    return findings_.add("a file of the log is newer than the database, which has lost commits");
  } catch (const store::StorageError& error) {
    may_lack_last_messages_ = true;
    return findings_.add(error.what());
  }
  if (!is_whole || durable_end_ > end) findings_.add("the tail cannot be replayed from offset ", end, " on");
}

std::optional<store::Layout> FolderWalk::layout_of(const store::Segment& segment) {
  std::optional<store::Layout> layout;
  source_.read(concat("SELECT data FROM layouts WHERE segment = ", segment.id),
               [&](const Statement& row) { layout = store::Layout::parse(segment.id, row.bytes(0)); });
  return layout;
}

void FolderWalk::read_segment(const store::Segment& segment, const RowVisitor& visit) {
  const store::Layout layout = layout_of(segment).value_or(store::Layout());
  bool are_all_in_place = true;
  RowScan scan(disk_.folder(), segment.file, catalog_.key, 0, segment.file_bytes);
  while (const std::optional<RowScan::Found> found = scan.next()) {
    const store::RowPtr row = store::Row::parse(found->bytes, catalog_.key);
    if (!row) continue;
    const store::Chunk* chunk = layout.chunk_of(row->first_offset());
    are_all_in_place &= chunk != nullptr && found->position >= chunk->position &&
                        found->position + found->bytes.size() <= chunk->position + chunk->bytes;
    visit.row(*row);
  }
  if (!are_all_in_place) findings_.add("segment ", segment.id, ": its file disagrees with its layout");
}

store::TailReader FolderWalk::reader_of(const store::TailFile& tail) {
  return {disk_, tail, listing_.files.at(tail.file), catalog_.key};
}

}  // namespace pssp::recovery
