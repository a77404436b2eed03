#include "broker/control/listening.h"

#include <sys/resource.h>

#include <cstring>

#include "common/base/log.h"

namespace pssp::control {

ListeningSocket::ListeningSocket(io::EventLoop& loop, std::string_view role, const Address& address,
                                 io::Acceptor::OnAccepted on_accepted) {
  UniqueFd listener = io::listen_on(address);
  address_ = io::local_address(listener.get()).numeric().to_string();
  log::info("listening", {{"role", role}, {"address", address_}});
  acceptor_ = std::make_unique<io::Acceptor>(loop, std::move(listener), std::move(on_accepted),
                                             [this, &loop](int error) { on_exhausted(loop.now(), error); });
}

void ListeningSocket::on_exhausted(Instant now, int error) {
  ++stalls_;
  if (now < quiet_until_) return;
  quiet_until_ = now + kStallWarningInterval;
  log::warning("out of descriptors or memory, so new connections wait; raise LimitNOFILE or ulimit -n",
               {{"address", address_}, {"error", std::strerror(error)}});
}

uint64_t raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) throw_system_failure("cannot read the limit on open files");
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace pssp::control
