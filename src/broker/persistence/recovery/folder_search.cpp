#include "broker/persistence/recovery/folder_search.h"

#include <algorithm>
#include <map>

#include "broker/persistence/recovery/row_scan.h"

namespace pssp::recovery {

FolderSearch::FolderSearch(std::string folder, const store::Disk::Listing& listing, store::LogKey key)
    : folder_(std::move(folder)), key_(key) {
  for (const auto& [file, bytes] : listing.files) find_runs(file);
  cut_what_was_given_again();
  // Of two that start together the longer comes first, and of two copies the one that still has its trailers.
  std::sort(runs_.begin(), runs_.end(), [](const Run& a, const Run& b) {
    return std::tuple(a.offsets.first, b.offsets.end, b.end_position - b.position) <
           std::tuple(b.offsets.first, a.offsets.end, a.end_position - a.position);
  });
}

void FolderSearch::find_runs(store::FileId file) {
  RowScan scan(folder_, file, key_, 0, UINT64_MAX);
  while (const std::optional<RowScan::Found> found = scan.next()) {
    const store::RowHeader& header = found->header;
    const bool goes_on = !runs_.empty() && runs_.back().file == file &&
                         runs_.back().segment == header.segment &&
                         runs_.back().offsets.end == header.first_offset;
    if (!goes_on && header.is_trailer()) continue;
    if (!goes_on)
      runs_.push_back({{header.first_offset, header.first_offset}, header.segment, file, found->position});
    runs_.back().offsets.end += header.records;
    runs_.back().end_position = found->position + header.bytes;
  }
}

void FolderSearch::cut_what_was_given_again() {
  std::map<store::Offset, store::SegmentId> file_starts;
  for (const Run& run : runs_) {
    if (run.position == 0)
      file_starts[run.offsets.first] = std::max(file_starts[run.offsets.first], run.segment);
  }
  for (Run& run : runs_) {
    for (auto start = file_starts.lower_bound(run.offsets.first);
         start != file_starts.end() && start->first < run.offsets.end; ++start) {
      if (start->second > run.segment) run.offsets.end = start->first;
    }
  }
}

void FolderSearch::read(store::Offset notes_from, const RowVisitor& visit) const {
  store::Offset end = 0;
  for (const Run& run : runs_) {
    if (run.offsets.end <= std::max(end, run.offsets.first)) continue;
    const store::Offset visited_before = end;
    // A trailer comes after its rows, but names their new topics, so it is visited ahead of them.
    RowScan trailers(folder_, run.file, key_, run.position,
                     run.offsets.end > notes_from ? run.end_position : 0);
    while (const std::optional<RowScan::Found> found = trailers.next()) {
      const store::Offset commit_end = found->header.first_offset;
      if (found->header.is_trailer() && commit_end > std::max(notes_from, visited_before) &&
          commit_end <= run.offsets.end) {
        visit.trailer(found->bytes);
      }
    }
    RowScan rows(folder_, run.file, key_, run.position, run.end_position);
    while (const std::optional<RowScan::Found> found = rows.next()) {
      const store::RowPtr row = store::Row::parse(found->bytes, key_);
      if (row && row->first_offset() >= visited_before && row->end_offset() <= run.offsets.end)
        visit.row(*row);
    }
    end = run.offsets.end;
  }
}

}  // namespace pssp::recovery
