#include "broker/control/listening.h"

#include <sys/resource.h>

#include <cstring>

namespace pssp::control {

std::unique_ptr<io::Acceptor> start_listening(Context& context, std::string_view role, const Address& address,
                                              io::Acceptor::OnAccepted on_accepted) {
  UniqueFd listener = io::listen_on(address);
  const std::string bound = io::local_address(listener.get()).numeric().to_string();
  log::info("listening", {{"role", role}, {"address", bound}});
  auto on_exhausted = [&context, bound, quiet_until = Instant()](int error) mutable {
    ++context.figures.accept_stalls;
    if (context.now() < quiet_until) return;
    quiet_until = context.now() + std::chrono::seconds(10);
    log::warning("out of descriptors or memory, so new connections wait; raise LimitNOFILE or ulimit -n",
                 {{"address", bound}, {"error", std::strerror(error)}});
  };
  return std::make_unique<io::Acceptor>(context.loop, std::move(listener), std::move(on_accepted),
                                        std::move(on_exhausted));
}

uint64_t raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) throw_system_failure("cannot read the limit on open files");
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace pssp::control
