#include "bench/load/client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <system_error>

#include "bench/load/fleet.h"
#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::bench {

void Client::connect(io::EventLoop& loop) {
  const SocketAddress& address = target().socket_address;
  UniqueFd fd(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) throw_system_failure("cannot open another socket (see ulimit -n)");
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(fd.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
    throw_system_failure(concat("cannot connect to ", target().address.to_string()));
  }
  socket_ = loop.attach(std::move(fd), *this);
  greet();
}

void Client::want_flush() {
  if (std::exchange(wants_flush_, true)) return;
  fleet_.flush_later(*this);
  plaintext_out_ = fleet_.buffers().take();
}

void Client::flush() {
  before_flush();
  wants_flush_ = false;
  if (!plaintext_out_.empty() || transport_.has_output()) {
    transport_.seal(plaintext_out_.view(), socket_->output());
  }
  fleet_.buffers().recycle(plaintext_out_);
  socket_->flush();
}

void Client::secure(crypto::Transport transport) {
  transport_ = std::move(transport);
  want_flush();
}

void Client::on_received(std::string_view bytes) try { receive(bytes); } catch (const Failure& failure) {
  fleet_.fail(failure.what());
}

void Client::receive(std::string_view bytes) {
  // Plain input is parsed where it arrived.
  if (transport_.is_plaintext() && plaintext_in_.empty()) {
    plaintext_in_.append(bytes.substr(parse(bytes)));
    return;
  }
  if (plaintext_in_.empty()) plaintext_in_ = fleet_.buffers().take();
  const bool intact = transport_.open(bytes, plaintext_in_);
  if (transport_.has_output()) want_flush();
  plaintext_in_.consume(parse(plaintext_in_.view()));
  if (plaintext_in_.empty()) fleet_.buffers().recycle(plaintext_in_);
  if (!intact) throw Failure(std::string(transport_.error()));
}

void Client::on_input_ended(int error) {
  fleet_.fail(concat(error == 0 ? "the connection was closed" : std::generic_category().message(error),
                     "; check the address and the server's log"));
}

void Client::ready() {
  fleet_.count_ready();
}

void Client::left() {
  fleet_.count_left();
}

void Client::deliver(std::string_view payload) {
  fleet_.observer().on_message(*this, payload);
}

void Client::confirm(uint64_t publishes) {
  if (publishes > unconfirmed) throw Failure("it confirmed more than was published");
  unconfirmed -= publishes;
  fleet_.observer().on_confirmed(publishes);
}

const Options& Client::options() const {
  return fleet_.options();
}

const Target& Client::target() const {
  return fleet_.target();
}

std::string Client::filter(char wildcard) const {
  const std::string start = concat(options().prefix, separator());
  if (!role_.leaf.empty()) return start + role_.leaf;
  return options().topics == 1 ? concat(start, options().stem, '0') : start + wildcard;
}

}  // namespace pssp::bench
