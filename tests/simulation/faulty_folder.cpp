#include <algorithm>
#include <cerrno>

#include "simulation/faulty_disk.h"

namespace pssp::test {

std::optional<store::Disk::Listing> FaultyDisk::list() {
  if (!stamp_) return std::nullopt;
  Listing listing{stamp_->visible};
  for (const auto& [id, file] : log_files_) listing.files[id] = file.visible.size();
  return listing;
}

bool FaultyDisk::create_folder(std::string_view stamp) {
  const std::optional<Fault> fault = begin_operation();
  if (is_full_ || fault == Fault::no_space) return false;
  if (!fault || random_() % 2 == 0)
    stamp_ = File{fault ? "" : std::string(stamp), fault ? "" : std::string(stamp)};
  if (!fault) return true;
  has_failed_ = true;
  fail("create the folder for", 0, EIO);
}

void FaultyDisk::settle(store::FileId file) {
  if (sync(log_files_.at(file)) != SQLITE_OK) fail("sync", file, EIO);
  unsynced_names_.clear();
  removed_files_.clear();
}

bool FaultyDisk::is_blank(store::FileId file) {
  return log_files_.at(file).visible.find_first_not_of('\0') == std::string::npos;
}

int FaultyDisk::read_into(store::FileId file, uint64_t position, store::Blocks& into) {
  const auto found = log_files_.find(file);
  if (found == log_files_.end()) return ENOENT;
  const std::string& contents = found->second.visible;
  const size_t got = contents.copy(into.data(), into.size(), std::min<size_t>(position, contents.size()));
  std::fill(into.data() + got, into.data() + into.size(), '\0');
  return 0;
}

void FaultyDisk::read_now(store::FileId file, uint64_t position, store::Blocks& into) {
  if (const int error = read_into(file, position, into)) fail("read", file, error);
}

// A request that fails may leave the name behind, with or without its blocks.
void FaultyDisk::create(store::FileId file, uint64_t bytes, Done done) {
  const auto make_name = [this, file] {
    PSSP_CHECK(log_files_.try_emplace(file).second);
    unsynced_names_.insert(file);
  };
  const auto perform = [=, this] {
    make_name();
    const std::optional<Fault> fault = begin_operation();
    if (fault ? fault == Fault::no_space : is_full_) return ENOSPC;
    if (fault) return EIO;
    log_files_[file] = {std::string(bytes, '\0'), std::string(bytes, '\0')};
    unsynced_names_.clear();
    removed_files_.clear();
    return 0;
  };
  requests_.push_back({perform, std::move(done), make_name});
}

void FaultyDisk::write(store::FileId file, uint64_t position, std::shared_ptr<store::Blocks> from,
                       Done done) {
  PSSP_CHECK(position % store::kBlockBytes == 0);
  const auto perform = [=, this] {
    File& target = log_files_.at(file);
    if (const int result = write(target, from->view(), position); result != SQLITE_OK)
      return result == SQLITE_FULL ? ENOSPC : EIO;
    // The sync is a step of its own, which can also be the one to find no room.
    const std::optional<Fault> fault = begin_operation();
    if (fault) return fault == Fault::no_space ? ENOSPC : EIO;
    const Write written = std::move(target.unsynced.back());
    target.unsynced.pop_back();
    target.durable.resize(std::max(target.durable.size(), position + written.bytes.size()));
    target.durable.replace(position, written.bytes.size(), written.bytes);
    // What a failed write left in these blocks can no longer come back.
    std::erase_if(target.unsynced, [&](const Write& old) {
      return old.at < position + written.bytes.size() && position < old.at + old.bytes.size();
    });
    return 0;
  };
  const auto on_crash = [=, this] {
    File& target = log_files_.at(file);
    target.visible.resize(std::max(target.visible.size(), position + from->size()));
    target.visible.replace(position, from->size(), from->view());
    target.unsynced.push_back({position, std::string(from->view())});
  };
  requests_.push_back({perform, std::move(done), on_crash});
}

void FaultyDisk::read(store::FileId file, uint64_t position, std::shared_ptr<store::Blocks> into, Done done) {
  requests_.push_back({[=, this] { return read_into(file, position, *into); }, std::move(done)});
}

// A power loss undoes it, until when_freed() has followed.
void FaultyDisk::shrink(store::FileId file, uint64_t bytes, std::function<void()> done) {
  free_later([=, this] { log_files_.at(file).visible.resize(bytes); }, std::move(done));
}

void FaultyDisk::remove(store::FileId file) {
  const auto work = [=, this] {
    if (auto removed = log_files_.extract(file)) removed_files_.insert(std::move(removed));
  };
  free_later(work, [] {});
}

void FaultyDisk::when_freed(std::function<void()> done) {
  const auto make_durable = [this] {
    if (down_) return;
    removed_files_.clear();
    for (auto& [id, file] : log_files_)
      file.durable.resize(std::min(file.durable.size(), file.visible.size()));
  };
  free_later(make_durable, std::move(done));
}

// Requests finish in any order and freeings in their own, so each request does the oldest.
void FaultyDisk::free_later(std::function<void()> work, std::function<void()> done) {
  freeings_.emplace_back(std::move(work), std::move(done));
  request_freeing();
}

// It takes many times as long as any other request.
void FaultyDisk::request_freeing() {
  const auto free_oldest = [this](int /*error*/) {
    if (random_() % 8 != 0) return request_freeing();
    const auto [oldest, report] = std::move(freeings_.front());
    freeings_.pop_front();
    oldest();
    report();
  };
  requests_.push_back({[] { return 0; }, free_oldest});
}

void FaultyDisk::sync_database(std::string stamp, Done done) {
  ++database_syncs_;
  const auto perform = [this, stamp = std::move(stamp), begun_at = operations_] {
    const auto wal = std::find_if(files_.begin(), files_.end(),
                                  [](const auto& file) { return file.first.ends_with("-wal"); });
    if (sync(wal->second, begun_at) != SQLITE_OK) return EIO;
    if (stamp_) {
      stamp_->visible = stamp;
      stamp_->unsynced.push_back({0, stamp});
    }
    return 0;
  };
  requests_.push_back({perform, std::move(done)});
}

void FaultyDisk::finish_request(size_t index) {
  const Request request = std::move(requests_[index]);
  requests_.erase(requests_.begin() + index);
  const int error = request.perform();
  if (error == EIO) has_failed_ = true;
  request.done(error);
}

void FaultyDisk::poll() {
  for (size_t chances = is_stalled_ ? 0 : requests_.size(); chances > 0; --chances) {
    if (random_() % 4 != 0) finish_request(random_() % requests_.size());
  }
}

void FaultyDisk::wait() {
  ++waits_;
  finish_request(random_() % requests_.size());
}

void FaultyDisk::restart_folder() {
  freeings_.clear();
  for (const Request& request : std::exchange(requests_, {})) {
    if (request.on_crash && random_() % 2 == 0) request.on_crash();
  }
  if (down_ != Fault::power_loss) return;
  for (const store::FileId file : std::exchange(unsynced_names_, {})) {
    if (random_() % 2 == 0) log_files_.erase(file);
  }
  for (auto& [id, file] : std::exchange(removed_files_, {})) {
    if (random_() % 2 == 0) log_files_.try_emplace(id, std::move(file));
  }
  for (auto& [id, file] : log_files_) keep_some_of_unsynced(file);
  if (stamp_) keep_some_of_unsynced(*stamp_);
}

}  // namespace pssp::test
