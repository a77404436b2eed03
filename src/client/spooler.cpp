#include "client/spooler.h"

#include <algorithm>

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

// More is read from the disk while less than this awaits the broker's answer.
constexpr size_t kFeedBytes = kMiB;
// Deletions ride with the next publish, and get a sync of their own only after this long.
constexpr std::chrono::seconds kDeleteAfter{1};

Publication publication_of(const Spool::Row& row, Now now) {
  Publication publication(wire::parse_content(row.content, row.has_headers).value_or(wire::Content{}));
  publication.publish_id = row.publish_id;
  publication.expiry_seconds = row.expiry_seconds;
  publication.retain = row.retain;
  if (row.expiry_seconds != 0) {
    const std::chrono::milliseconds age(now.unix_ms() - std::min(row.spooled_unix_ms, now.unix_ms()));
    publication.expires_at = now.steady + std::chrono::seconds(row.expiry_seconds) - age;
  }
  return publication;
}

}  // namespace

Spooler::Spooler(Monitor& monitor, ReliableQueue& queue, const ClientOptions& options, Listener listener)
    : monitor_(monitor),
      queue_(queue),
      options_(options),
      listener_(std::move(listener)),
      spool_(std::make_unique<Spool>(options.spool_directory)),
      saved_(spool_->read_progress()),
      producer_id_(saved_.producer_id),
      last_accepted_id_(saved_.last_id) {
  const Spool::Totals totals = spool_->read_totals();
  added_ = totals.messages;
  used_bytes_ = totals.counted_bytes;
}

uint64_t Spooler::add(const Publication& publication, PublishObserver observer) {
  const uint64_t publish_id = publication.publish_id != 0 ? publication.publish_id : last_accepted_id_ + 1;
  if (publish_id <= last_accepted_id_) {
    listener_.on_outcome({std::move(observer), {.duplicate = true}});
    return publish_id;
  }
  ByteBuffer content;
  wire::append_content(content, publication.topic, publication.headers.view(), publication.payload);
  Spool::Row row{publish_id,
                 unix_milliseconds(),
                 publication.expiry_seconds,
                 !publication.headers.empty(),
                 std::string(content.view()),
                 publication.retain};
  if (used_bytes_ + row.counted_bytes() > options_.spool_max_bytes) {
    throw Error(code::kSpoolFull,
                concat("the spool in ", printable(options_.spool_directory),
                       " has no room for this message within its ", options_.spool_max_bytes, " bytes"));
  }
  last_accepted_id_ = publish_id;
  used_bytes_ += row.counted_bytes();
  unwritten_bytes_ += row.counted_bytes();
  ++added_;
  if (observer.on_done) observers_.emplace(publish_id, std::move(observer));
  if (unwritten_.empty()) has_work_.notify_one();
  unwritten_.push_back(std::move(row));
  return publish_id;
}

void Spooler::wait_until_written(Lock& lock, uint64_t publish_id) {
  monitor_.wait_until(lock, kNever, [&] { return saved_.last_id >= publish_id || failure_; });
  if (failure_ && saved_.last_id < publish_id) throw Error(*failure_);
}

void Spooler::on_connected(uint64_t mark) {
  if (mark > saved_.sent_through) {
    // The broker would take new messages for ones that it has, and drop them.
    producer_id_ = random_producer_id();
    throw Error(code::kConnectionFailed,
                concat("the spool in ", printable(options_.spool_directory),
                       " is a copy of one that went on without it, so it takes a new producer ID"));
  }
  is_online_ = true;
  has_work_.notify_one();
}

void Spooler::on_ended(const Error& reason) {
  is_online_ = false;
  const Error error(reason.code(), concat(reason.what(), "; what is in the spool stays there"));
  for (auto& [publish_id, observer] : observers_)
    listener_.on_outcome({std::move(observer), {.error = error}});
  observers_.clear();
  has_work_.notify_one();
}

void Spooler::run() {
  monitor_.adopt_thread("pssp-spool");
  Lock lock = monitor_.lock();
  try {
    while (!monitor_.ended() || must_commit()) {
      if (must_commit()) commit(lock);
      if (must_feed()) feed(lock);
      if (monitor_.ended() || must_commit() || must_feed()) continue;
      if (delete_at_ == kNever) {
        has_work_.wait(lock);
      } else {
        has_work_.wait_until(lock, Instant(delete_at_));
      }
    }
  } catch (const Error& error) {
    // After a failed write or sync the file's state is unknown, so nothing more is promised.
    if (!lock.owns_lock()) lock.lock();
    failure_ = error;
    listener_.on_failure(error);
    monitor_.wake_callers();
  }
  lock.unlock();
  spool_.reset();
}

Spool::Progress Spooler::wanted_progress() const {
  return {producer_id_, last_accepted_id_, is_online_ ? last_accepted_id_ : saved_.sent_through};
}

bool Spooler::must_commit() const {
  const bool deletion_is_due = delete_at_ != kNever && (monitor_.ended() || Clock::now() >= delete_at_);
  return deletion_is_due || wanted_progress() != saved_;
}

bool Spooler::must_feed() const {
  return is_online_ && producer_id_ == saved_.producer_id && fed_bytes_ < kFeedBytes &&
         fed_through_ < saved_.sent_through;
}

void Spooler::commit(Lock& lock) {
  const std::vector<Spool::Row> rows = std::exchange(unwritten_, {});
  const Spool::Progress progress = wanted_progress();
  const uint64_t delete_through = settled_through_;
  delete_at_ = kNever;
  lock.unlock();
  spool_->commit(rows, progress, delete_through);
  lock.lock();
  saved_ = progress;
  for (const Spool::Row& row : rows) unwritten_bytes_ -= row.counted_bytes();
  monitor_.wake_callers();
}

void Spooler::feed(Lock& lock) {
  const uint64_t after_id = fed_through_;
  const uint64_t through_id = saved_.sent_through;
  lock.unlock();
  const std::vector<Spool::Row> rows = spool_->read(after_id, through_id, kFeedBytes);
  lock.lock();
  fed_through_ = rows.empty() ? through_id : rows.back().publish_id;
  const Now now = Now::read();
  for (const Spool::Row& row : rows) {
    const auto on_done = [this, id = row.publish_id](const PublishResult& result) {
      on_answered(id, result);
    };
    queue_.add(publication_of(row, now), {.on_done = on_done, .is_internal = true});
    fed_.push_back({row.publish_id, row.counted_bytes()});
    fed_bytes_ += row.counted_bytes();
  }
  monitor_.wake_network();
}

void Spooler::on_answered(uint64_t publish_id, const PublishResult& result) {
  // The client's end fails all that is queued, which is no answer of the broker's.
  if (monitor_.ended()) return;
  auto observer = observers_.extract(publish_id);
  const bool is_expired = result.error && result.error->code() == code::kExpired;
  if (observer) {
    listener_.on_outcome({std::move(observer.mapped()), result});
  } else if (result.error && !(is_expired && last_was_expired_)) {
    // A long outage can expire very many, so a run of them is reported once.
    listener_.on_outcome({{}, result});
  }
  last_was_expired_ = is_expired;

  const auto is_earlier = [&](const Fed& fed) { return fed.publish_id < publish_id; };
  std::partition_point(fed_.begin(), fed_.end(), is_earlier)->is_settled = true;
  for (; !fed_.empty() && fed_.front().is_settled; fed_.pop_front()) {
    settled_through_ = fed_.front().publish_id;
    fed_bytes_ -= fed_.front().counted_bytes;
    used_bytes_ -= fed_.front().counted_bytes;
    ++retired_;
  }
  if (delete_at_ == kNever || must_feed()) has_work_.notify_one();
  if (delete_at_ == kNever) delete_at_ = Clock::now() + kDeleteAfter;
}

}  // namespace pssp::client
