#include "broker/network/connection.h"

#include <algorithm>
#include <system_error>

#include "broker/network/mqtt/session.h"
#include "broker/network/pssp/session.h"

namespace pssp::network {
namespace {

// A write to the socket may as well carry this much, even if less is due.
constexpr size_t kLeastWorthSendingBytes = 16 * kKiB;

std::unique_ptr<Session> begin_session(messages::Adopt& adopt, SessionParts& parts, SessionHost& host,
                                       Instant now) {
  if (adopt.mqtt) return std::make_unique<MqttSession>(std::move(adopt.terms), *adopt.mqtt, parts, host, now);
  return std::make_unique<PsspSession>(std::move(adopt.terms), parts, host, now);
}

}  // namespace

Connection::Connection(messages::Adopt& adopt, SessionParts& parts, io::EventLoop& loop, Agenda& agenda,
                       io::Pipe<messages::CoreReport>& reports)
    : loop_(loop),
      agenda_(agenda),
      reports_(reports),
      parts_(parts),
      transport_(std::move(adopt.transport)),
      session_(begin_session(adopt, parts, *this, loop.now())),
      socket_(loop.attach(std::move(adopt.socket), *this)),
      timer_(agenda.timers, this),
      excused_(loop.time_paused()),
      input_moved_at_(loop.now()) {
  send(0, [&](ByteBuffer& output) { output.append(adopt.unsent.view()); });
  session_->greet(adopt.greeting.view());
  session_->input().append(adopt.opened.view());
  on_received(adopt.received.view());
}

void Connection::attend() {
  if (!touched_) agenda_.touched.push_back(this);
  touched_ = true;
}

void Connection::on_received(std::string_view bytes) {
  parts_.counters.bytes_in += bytes.size();
  if (!session_->is_open() || unreadable_) return;
  received_since_ += bytes.size();
  if (received_since_ >= kProgressBytes || !session_->awaits_rest_of_frame()) {
    input_moved_at_ = loop_.now();
    received_since_ = 0;
  }
  unreadable_ = !transport_.open(bytes, session_->input());
  session_->on_input(loop_.now());
  if (unreadable_) {
    session_->on_input_ended(
        transport_.closed_by_peer() ? messages::reason::kConnectionLost : messages::reason::kBadRecord,
        std::string(transport_.error()));
  }
  put_off_rest();
  attend();
  if (parts_.work.is_spent()) loop_.end_turn_early();
}

void Connection::on_input_ended(int error) {
  input_ended_ = true;
  session_->on_input_ended(messages::reason::kConnectionLost,
                           error != 0 ? std::generic_category().message(error) : "");
}

void Connection::on_sent(size_t bytes) {
  parts_.counters.bytes_out += bytes;
  output_moved_at_ = loop_.now();
  session_->on_sent(bytes, loop_.now());
}

void Connection::on_send_failed(int error) {
  session_->on_output_failed(std::generic_category().message(error));
}

void Connection::on_ended(std::string_view reason, std::string detail) {
  reports_.send(messages::SessionClosed{session_->id(), reason, std::move(detail)});
}

void Connection::advance() {
  excuse_pause();
  session_->advance(loop_.now());
}

void Connection::excuse_pause() {
  const Duration pause = loop_.time_paused() - excused_;
  if (pause == Duration::zero()) return;
  excused_ += pause;
  session_->excuse(pause, loop_.now());
  input_moved_at_ = std::min(input_moved_at_ + pause, loop_.now());
  output_moved_at_ = std::min(output_moved_at_ + pause, loop_.now());
}

void Connection::prepare_output() {
  session_->complete_output();
  const SendQueue& queue = session_->send_queue();
  if (queue.unsealed_bytes() <= queue.due_bytes() || queue.is_lagging() || !may_seal()) return;
  if (!sender_place_.is_in_line()) sender_place_.join(agenda_.senders, *this);
}

size_t Connection::allow_sending(size_t bytes) {
  sender_place_.leave();
  attend();
  SendQueue& queue = session_->send_queue();
  const size_t allowed = std::min({bytes, queue.unsealed_bytes(), queue.sealing_room()});
  queue.add_due_bytes(allowed);
  return allowed;
}

void Connection::flush() {
  touched_ = false;
  const size_t due_bytes = session_->send_queue().take_due_bytes();
  if (!socket_) return session_->send_queue().discard();
  if (may_seal()) seal_output(due_bytes);
  set_paused(!session_->wants_input());
  if (loop_.now() >= rest_at_ || session_->awaits_room_for_upload()) {
    transport_.shrink();
    session_->rest();
    rest_at_ = kNever;
  }
  if (session_->is_finished()) linger();
  if (socket_) timer_.set_no_later_than(std::min({session_->deadline(), rest_at_, close_at_}));
}

// Whatever this leaves in the queue is not forgotten: the connection is among the senders, or its socket is
// still to take something, which brings it back.
void Connection::seal_output(size_t due_bytes) {
  SendQueue& queue = session_->send_queue();
  const size_t wanted =
      due_bytes == 0 ? 0 : std::min(std::max(due_bytes, kLeastWorthSendingBytes), queue.unsealed_bytes());
  const size_t bytes =
      wanted == 0 ? 0 : std::min({wanted, queue.sealing_room(), WorkBudget::kOverdrawnBytes});
  sending_finished_ = session_->is_finished() && bytes == queue.unsealed_bytes();
  if (bytes == 0 && !transport_.has_output() && !sending_finished_) return;
  send(bytes, [&](ByteBuffer& output) {
    output.reserve(bytes + (bytes / 128) + 64);  // With room for the heads and tags of the records.
    if (transport_.has_output()) transport_.seal({}, output);
    queue.take(bytes, [&](std::string_view frames) { transport_.seal(frames, output); });
    if (sending_finished_) transport_.close(output);
  });
  if (sending_finished_) socket_->finish_sending();
  if (queue.unsealed_bytes() == 0) sender_place_.leave();
}

bool Connection::seal_at_once(std::string_view frames) {
  if (!may_seal() || !session_->is_open()) return false;
  send(frames.size(), [&](ByteBuffer& output) { transport_.seal(frames, output); });
  attend();
  return true;
}

template <typename Writer>
void Connection::send(size_t plain_bytes, Writer write) {
  if (socket_->unsent_bytes() == 0) output_moved_at_ = loop_.now();
  ByteBuffer& output = socket_->output();
  const size_t before = output.size();
  write(output);
  session_->send_queue().on_sealed(plain_bytes, output.size() - before);
  socket_->flush();
  put_off_rest();
}

// The time is rounded to a whole second, so that one wake-up serves many connections.
void Connection::put_off_rest() {
  if (transport_.can_shrink() || session_->can_rest())
    rest_at_ = std::chrono::ceil<std::chrono::seconds>(loop_.now() + kRestAfter);
}

void Connection::linger() {
  const Instant now = loop_.now();
  if (close_at_ == kNever) close_at_ = now + kLinger;
  if (now >= close_at_ || (input_ended_ && session_->send_queue().backlog_bytes() == 0)) close_socket();
}

void Connection::set_paused(bool paused) {
  if (paused == paused_) return;
  paused_ = paused;
  if (paused) {
    socket_->pause_reading();
    ++agenda_.paused;
    ++parts_.counters.pauses;
  } else {
    socket_->resume_reading();
    --agenda_.paused;
    input_moved_at_ = loop_.now();
  }
}

void Connection::close_socket() {
  set_paused(false);
  socket_.reset();
  sender_place_.leave();
  session_->send_queue().discard();
}

std::optional<ChangeNumber> Connection::take_awaited_change() {
  const std::optional<ChangeNumber> change = session_->awaited_change();
  if (!change || *change == reported_change_) return std::nullopt;
  reported_change_ = *change;
  return change;
}

bool Connection::has_stalled(Duration grace) {
  if (!socket_) return false;
  excuse_pause();
  const Instant now = loop_.now();
  if (!paused_ && session_->awaits_rest_of_frame() && now - input_moved_at_ >= grace) return true;
  // Asking the kernel costs a system call, which is spent only on a socket that has been full for a while.
  if (!session_->send_queue().is_lagging() || now - output_moved_at_ < grace / 4) return false;
  const size_t bytes_in_kernel = socket_->bytes_in_kernel();
  if (bytes_in_kernel != bytes_in_kernel_) output_moved_at_ = now;
  bytes_in_kernel_ = bytes_in_kernel;
  return now - output_moved_at_ >= grace;
}

void Connection::evict(const wire::Error& error) {
  const bool holds_output = session_->send_queue().is_lagging();
  session_->cut(error);
  session_->advance(loop_.now());
  if (holds_output) close_socket();
  attend();
}

}  // namespace pssp::network
