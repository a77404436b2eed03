#include "broker/network/uploads.h"

namespace pssp::network {

Obstacle Uploads::Room::ask_for(size_t frame_bytes, Share& share, const Waiter& session) {
  if (state_ == State::unused) {
    state_ = State::wanted;
    share_ = &share;
    bytes_ = static_cast<uint32_t>(frame_bytes);
    ++uploads_.waiting_;
  }
  if (state_ == State::wanted) {
    if (!share_->line_.has_nobody_ahead_of(session) || !uploads_.may_claim(*share_, bytes_)) {
      return Obstacle::own_uploads;
    }
    state_ = State::claimed;
    share_->claimed_bytes_ += bytes_;
  }
  if (!uploads_.line_.has_nobody_ahead_of(session) || !uploads_.has_room_for(bytes_)) return Obstacle::upload;
  state_ = State::held;
  --uploads_.waiting_;
  uploads_.admitted_bytes_ += bytes_;
  return Obstacle::none;
}

void Uploads::Room::give_back() {
  if (state_ == State::held) {
    uploads_.admitted_bytes_ -= bytes_;
  } else {
    --uploads_.waiting_;
  }
  if (state_ != State::wanted) share_->claimed_bytes_ -= bytes_;
  state_ = State::unused;
  if (!share_->line_.empty() && !share_->place_.is_in_line())
    share_->place_.join(uploads_.relieved_, *share_);
}

void Uploads::resume_relieved(WorkBudget& work, Instant now) {
  for (; !relieved_.empty() && !work.is_spent(); work.spend(WorkBudget::kSendCost)) {
    Share& share = relieved_.front();
    if (share.line_.empty() || !share.line_.front().resume(now)) share.place_.leave();
  }
}

bool Uploads::may_claim(const Share& share, size_t frame_bytes) const {
  return share.claimed_bytes_ == 0 || share.claimed_bytes_ + frame_bytes <= memory_.core_share_bytes() / 8;
}

// Beyond what is spare, uploads and unanswered publishes always have a quarter of the budget, and there is
// always room for one upload. Those end by themselves, so an upload never waits for memory that a subscriber
// holds, nor for a pause in other clients' small publishes.
bool Uploads::has_room_for(size_t frame_bytes) const {
  if (frame_bytes <= memory_.spare_bytes() || (admitted_bytes_ == 0 && unanswered_ == 0)) return true;
  return admitted_bytes_ + publishes_.unanswered().bytes + frame_bytes <= memory_.core_share_bytes() / 4;
}

}  // namespace pssp::network
