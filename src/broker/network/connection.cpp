#include "broker/network/connection.h"

#include <algorithm>
#include <system_error>

namespace pssp::network {

Connection::Connection(messages::Adopt& adopt, Surroundings& surroundings)
    : surroundings_(surroundings),
      transport_(std::move(adopt.transport)),
      session_(std::move(adopt.terms), surroundings.services, *this, surroundings.loop.now()),
      socket_(surroundings.loop.attach(std::move(adopt.socket), *this)) {
  socket_->output().append(adopt.unsent.view());
  session_.outbox().hand_over(adopt.unsent.size());
  session_.outbox().add_reply([&](ByteBuffer& out) { out.append(adopt.greeting.view()); });
  session_.input().append(adopt.opened.view());
  on_received(adopt.received.view());
}

void Connection::attend() {
  if (!std::exchange(touched_, true)) surroundings_.touched.push_back(this);
}

void Connection::on_received(std::string_view bytes) {
  Resources& resources = surroundings_.services.resources;
  resources.counters.bytes_in += bytes.size();
  if (!session_.is_open() || unreadable_) return;
  const Instant now = surroundings_.loop.now();
  unreadable_ = !transport_.open(bytes, session_.input());
  session_.on_input(now);
  if (unreadable_) {
    session_.on_input_ended(
        transport_.closed_by_peer() ? messages::reason::kConnectionLost : messages::reason::kBadRecord,
        std::string(transport_.error()));
  }
  put_off_rest();
  attend();
  if (resources.is_turn_full()) surroundings_.loop.end_turn_early();
}

void Connection::on_input_ended(int error) {
  input_ended_ = true;
  session_.on_input_ended(messages::reason::kConnectionLost,
                          error != 0 ? std::generic_category().message(error) : "");
}

void Connection::on_sent(size_t bytes) {
  surroundings_.services.resources.counters.bytes_out += bytes;
  session_.on_sent(bytes, surroundings_.loop.now());
}

void Connection::on_ended(std::string_view reason, std::string detail) {
  surroundings_.reports.send(messages::SessionClosed{session_.id(), reason, std::move(detail)});
}

void Connection::flush() {
  session_.complete_output();
  touched_ = false;
  if (!socket_) return session_.outbox().discard();
  if (may_seal()) seal_output();
  set_paused(!session_.wants_input());
  if (surroundings_.loop.now() >= rest_at_) {
    transport_.shrink();
    rest_at_ = kNever;
  }
  if (session_.is_finished()) linger();
}

void Connection::seal_output() {
  Outbox& outbox = session_.outbox();
  if (outbox.staged().empty() && !transport_.has_output() && !session_.is_finished())
    return outbox.hand_over(0);
  seal(outbox.staged());
}

bool Connection::seal_at_once(std::string_view frames) {
  if (!may_seal() || !session_.is_open()) return false;
  seal(frames);
  attend();
  return true;
}

void Connection::seal(std::string_view frames) {
  ByteBuffer& output = socket_->output();
  const size_t before = output.size();
  transport_.seal(frames, output);
  if (session_.is_finished()) transport_.close(output);
  session_.outbox().hand_over(output.size() - before);
  socket_->flush();
  put_off_rest();
}

// To a whole second, so that one wake-up serves many connections.
void Connection::put_off_rest() {
  if (!transport_.can_shrink()) return;
  rest_at_ = std::chrono::ceil<std::chrono::seconds>(surroundings_.loop.now() + kRestAfter);
}

void Connection::linger() {
  const Instant now = surroundings_.loop.now();
  if (close_at_ == kNever) {
    close_at_ = now + kLinger;
    socket_->finish_sending();
  }
  if (now >= close_at_ || (input_ended_ && socket_->unsent_bytes() == 0)) close_socket();
}

void Connection::set_paused(bool paused) {
  if (std::exchange(paused_, paused) == paused) return;
  if (paused) {
    socket_->pause_reading();
    ++surroundings_.paused;
    ++surroundings_.services.resources.counters.pauses;
  } else {
    socket_->resume_reading();
    --surroundings_.paused;
  }
}

void Connection::close_socket() {
  set_paused(false);
  socket_.reset();
  session_.outbox().discard();
}

Instant Connection::deadline() const {
  return socket_ ? std::min({session_.deadline(), rest_at_, close_at_}) : kNever;
}

void Connection::evict(const wire::Error& error) {
  const bool hoards_output = session_.outbox().backlog_bytes() > session_.held_bytes() / 2;
  session_.cut(error);
  session_.advance(surroundings_.loop.now());
  if (hoards_output && socket_) close_socket();
  attend();
}

}  // namespace pssp::network
