#include "broker/persistence/store/log_files.h"

#include <algorithm>
#include <bit>

#include "common/base/text.h"

namespace pssp::store {
namespace {

// One spare is made as soon as there is none. With room for a second, the tail that has just been closed can
// still become one, and from then on three files go round.
constexpr size_t kMaxSpares = 2;
constexpr auto kRetryWithoutRoom = std::chrono::milliseconds(250);
// A failed attempt takes what room there is for a moment, so it is not repeated often without need.
constexpr auto kWorkspaceRetry = std::chrono::seconds(10);
// No tail stays open for longer, so thinnings that are rarer than this close few tails early.
constexpr auto kNoReuseAfterThinning = std::chrono::hours(1);

}  // namespace

LogFiles::Pin::Pin(LogFiles& files) : files_(files) {
  for (const auto& entry : files.files_) {
    const auto is_this = [&](const TailFile& spare) { return spare.file == entry.first; };
    if (std::none_of(files.spares_.begin(), files.spares_.end(), is_this)) pinned_.push_back(entry.first);
  }
  files.pinned_.insert(pinned_.begin(), pinned_.end());
}

LogFiles::Pin::~Pin() {
  for (const FileId file : pinned_) files_.pinned_.erase(files_.pinned_.find(file));
}

LogFiles::LogFiles(Database& database, Disk& disk, Committer& committer, const Options& options)
    : database_(database),
      disk_(disk),
      committer_(committer),
      options_(options),
      has_folder_(database.integer("SELECT has_folder FROM log_state") != 0),
      wanted_bytes_(options.min_file_bytes) {
  const std::optional<Disk::Listing> listing = disk_.list();
  check_folder(listing);
  if (!listing) return;
  for (const auto& [file, bytes] : listing->files) {
    files_[file].bytes = bytes;
    last_file_ = file;
  }
}

void LogFiles::check_folder(const std::optional<Disk::Listing>& listing) const {
  const std::string folder = printable(disk_.folder());
  const std::string database = printable(database_.path());
  if (!listing && has_folder_) {
    throw StorageError(
        concat("the folder ", folder, " is missing, and it holds the messages of ", database,
               ": put it back, or restore a backup. To copy a database, use pssp-broker backup"));
  }
  if (!listing || (!has_folder_ && listing->files.empty())) return;
  const std::optional<uint64_t> commits = read_stamp(listing->stamp, committer_.key());
  if (!commits) {
    throw StorageError(
        concat("the folder ", folder, " does not belong to ", database,
               ", or its stamp is damaged: put the right one there, or run pssp-broker verify"));
  }
  if (*commits > committer_.commits()) {
    throw Damage(concat(database, " has lost ", *commits - committer_.commits(), " commits that ", folder,
                        " has seen: its write-ahead log is damaged or missing, or it is an older copy"));
  }
}

std::vector<TailFile> LogFiles::listed_tails() {
  std::vector<TailFile> tails;
  for (Query query = database_.query("SELECT segment, file, stale_from FROM tails ORDER BY segment");
       query.next();) {
    tails.push_back({static_cast<SegmentId>(query.integer(0)), query.integer(1), query.integer(2)});
  }
  return tails;
}

uint64_t LogFiles::size_of(FileId file) const {
  const auto found = files_.find(file);
  if (found == files_.end())
    throw Damage(concat(printable(disk_.folder()), '/', log_file_name(file), " is missing"));
  return found->second.bytes;
}

// A write that the crash cut short may have left rows in them, which would otherwise pass for new ones.
void LogFiles::renew_spares(Transaction& transaction) {
  for (const TailFile& tail : listed_tails()) {
    unlist(tail);
    files_.at(tail.file).written_bytes = tail.stale_from == 0 ? 0 : size_of(tail.file);
    list_spare(transaction, tail.file, tail.stale_from);
  }
}

void LogFiles::remove_unnamed(const std::deque<Segment>& segments) {
  std::set<FileId> named;
  for (const Segment& segment : segments) {
    named.insert(segment.file);
    largest_bytes_ = std::max(largest_bytes_, segment.row_bytes);
    if (segment.is_thinned) thinned_before_ = segment.end_offset;
  }
  for (const TailFile& spare : spares_) named.insert(spare.file);
  for (const auto& [file, known] : files_) {
    if (!named.contains(file)) released_.push_back(file);
  }
  adopt_workspace();
}

// The last run's workspace is as good as a new one, and keeping it gives no other program a chance at its
// room.
void LogFiles::adopt_workspace() {
  // A crash may have left other blank files, which were about to be written.
  for (const FileId file : released_) {
    if (size_of(file) > (workspace_ ? size_of(*workspace_) : 0) && disk_.is_blank(file)) workspace_ = file;
  }
  if (!workspace_) return;
  std::erase(released_, *workspace_);
  disk_.settle(*workspace_);
  File& file = files_.at(*workspace_);
  file.is_fresh = true;
  workspace_fits_bytes_ = file.bytes - thinning_growth_bytes(file.bytes / 2);
}

// Each message that is left out may split a row in two.
uint64_t LogFiles::thinning_growth_bytes(uint64_t segment_bytes) const {
  return std::min<uint64_t>(RowHeader::kBytes * options_.segment_messages / 2, segment_bytes);
}

std::optional<TailFile> LogFiles::take_spare() {
  if (spares_.empty() || (is_erasing_ && !has_fresh_spare())) return std::nullopt;
  const TailFile spare = spares_.front();
  spares_.pop_front();
  return spare;
}

void LogFiles::note_written(FileId file, uint64_t end_position) {
  File& known = files_.at(file);
  known.written_bytes = std::max(known.written_bytes, end_position);
  known.bytes = std::max(known.bytes, end_position);
  largest_bytes_ = std::max(largest_bytes_, end_position);
}

void LogFiles::unlist(const TailFile& tail) {
  database_.run("DELETE FROM tails WHERE segment = ?", tail.segment);
}

void LogFiles::list_spare(Transaction& transaction, FileId file, Offset stale_from) {
  const TailFile spare{static_cast<SegmentId>(database_.integer("SELECT next_tail FROM log_state")), file,
                       stale_from};
  database_.run("UPDATE log_state SET next_tail = next_tail + 1");
  database_.run("INSERT INTO tails VALUES (?, ?, ?)", spare.segment, spare.file, spare.stale_from);
  transaction.after_commit([this, spare] {
    files_.at(spare.file).stale_from = spare.stale_from;
    ++spares_on_their_way_;
    committer_.when_durable([this, spare] {
      --spares_on_their_way_;
      is_out_of_room_ = false;
      spares_.push_back(spare);
    });
  });
}

// The stamp counts no commit yet, since the last ones may not be durable.
bool LogFiles::make_folder() {
  has_folder_ = has_folder_ || (disk_.create_folder(make_stamp(committer_.key(), 0)) &&
                                committer_.commit([this](Transaction& /*transaction*/) {
                                  database_.run("UPDATE log_state SET has_folder = 1");
                                }));
  return has_folder_;
}

void LogFiles::create(uint64_t bytes, std::function<void(std::optional<FileId>)> done) {
  const FileId file = ++last_file_;
  files_[file] = {.bytes = round_up_to_block(bytes), .is_fresh = true};
  disk_.create(file, round_up_to_block(bytes), [this, file, done = std::move(done)](int error) {
    if (error == 0) return done(file);
    if (!is_shortage(error)) disk_.fail("create", file, error);
    discard(file);
    done(std::nullopt);
  });
}

// On a disk that is nearly full, smaller files use up what is left.
void LogFiles::create_spare(uint64_t bytes) {
  ++spares_on_their_way_;
  create(bytes, [this, bytes](std::optional<FileId> file) {
    --spares_on_their_way_;
    if (!file && bytes >= options_.min_file_bytes) return create_spare(bytes / 4);
    is_out_of_room_ =
        !file || !committer_.commit([&](Transaction& transaction) { list_spare(transaction, *file, 0); });
    if (file && is_out_of_room_) discard(*file);
  });
}

std::vector<FileId> LogFiles::leftovers(const std::deque<Segment>& segments) const {
  std::set<FileId> named;
  for (const Segment& segment : segments) named.insert(segment.file);
  std::vector<FileId> found;
  for (const auto& [file, known] : files_) {
    if (!known.is_fresh && !named.contains(file)) found.push_back(file);
  }
  return found;
}

std::optional<FileId> LogFiles::take_workspace() {
  const std::optional<FileId> taken = workspace_;
  workspace_.reset();
  was_workspace_taken_ |= taken.has_value();
  next_workspace_attempt_ = {};
  return taken;
}

// It grows by doubling, ahead of the tails.
void LogFiles::keep_workspace(Now now) {
  const uint64_t fits_bytes = std::max(
      std::min<uint64_t>(std::bit_ceil(std::max(wanted_bytes_, largest_bytes_)), options_.max_file_bytes),
      largest_bytes_);
  if (is_making_workspace_ || (workspace_ && workspace_fits_bytes_ >= fits_bytes) ||
      now.steady < next_workspace_attempt_) {
    return;
  }
  is_making_workspace_ = true;
  // After it was used, the room that it had is all that may be there.
  const uint64_t bytes = was_workspace_taken_ ? workspace_fits_bytes_ : fits_bytes;
  create(bytes + thinning_growth_bytes(fits_bytes), [this, now, bytes](std::optional<FileId> file) {
    is_making_workspace_ = false;
    if (!file) {
      next_workspace_attempt_ = now.steady + (was_workspace_taken_ ? kRetryWithoutRoom : kWorkspaceRetry);
      return;
    }
    if (workspace_) discard(*workspace_);
    workspace_ = file;
    workspace_fits_bytes_ = bytes;
    was_workspace_taken_ = false;
  });
}

void LogFiles::discard(FileId file) {
  files_.erase(file);
  disk_.remove(file);
}

void LogFiles::shrink(FileId file, uint64_t bytes) {
  bytes = round_up_to_block(bytes);
  if (size_of(file) <= bytes) return;
  File& known = files_.at(file);
  known.bytes = bytes;
  known.written_bytes = std::min(known.written_bytes, bytes);
  shrinking_.insert(file);
  disk_.shrink(file, bytes, [this, file] { shrinking_.erase(shrinking_.find(file)); });
}

void LogFiles::release(Transaction& transaction, FileId file) {
  transaction.after_commit([this, file] {
    files_.at(file).is_fresh = false;
    committer_.when_durable([this, file] { released_.push_back(file); });
  });
}

void LogFiles::recycle(Transaction& transaction, const Segment& segment) {
  File& file = files_.at(segment.file);
  file.is_fresh = false;
  // A shrinking that is not over would cut the new tail.
  if (is_erasing_ || pinned_.contains(segment.file) || shrinking_.contains(segment.file) ||
      spares_.size() + spares_on_their_way_ >= kMaxSpares || file.bytes < wanted_bytes_ / 2)
    return release(transaction, segment.file);
  // A file that was cut back to its segment has nothing older left.
  const bool has_older = file.stale_from != 0 && file.bytes > round_up_to_block(segment.file_bytes);
  list_spare(transaction, segment.file, has_older ? file.stale_from : segment.first_offset);
}

void LogFiles::note_thinned(const Segment& segment, Now now) {
  thinned_before_ = std::max(thinned_before_, segment.end_offset);
  reuse_packed_files_at_ = now.steady + kNoReuseAfterThinning;
}

void LogFiles::keep_up(Now now, uint64_t wanted_bytes, Offset log_begin) {
  wanted_bytes_ = std::clamp<uint64_t>(wanted_bytes, options_.min_file_bytes, options_.max_file_bytes);
  if (now.steady >= next_note_) {
    next_note_ = now.steady + std::chrono::seconds(1);
    removed_before_ = std::exchange(next_removed_before_, std::max(log_begin, thinned_before_));
  }
  reuses_packed_files_ = now.steady >= reuse_packed_files_at_;
  std::erase_if(spares_, [&](const TailFile& spare) {
    const bool is_unfit = has_lingering_messages(spare) || (is_erasing_ && !is_fresh(spare.file));
    return is_unfit && committer_.commit([&](Transaction& transaction) {
      unlist(spare);
      release(transaction, spare.file);
    });
  });
  remove_released();

  if (is_out_of_room_ && now.steady < next_attempt_) return;
  if (make_folder()) keep_workspace(now);
  if (!spares_.empty() || spares_on_their_way_ > 0 || is_making_workspace_) return;
  next_attempt_ = now.steady + kRetryWithoutRoom;
  // An erasure that lives on the workspace needs its room for the next segment too.
  if (has_folder_ && !(is_erasing_ && was_workspace_taken_))
    return create_spare(workspace_ ? std::min(wanted_bytes_, workspace_fits_bytes_) : wanted_bytes_);
  is_out_of_room_ = true;
}

void LogFiles::remove_released() {
  pinned_bytes_ = 0;
  std::erase_if(released_, [this](FileId file) {
    const bool is_pinned = pinned_.contains(file);
    if (is_pinned) pinned_bytes_ += size_of(file);
    if (!is_pinned) discard(file);
    return !is_pinned;
  });
}

}  // namespace pssp::store
