#pragma once

#include <memory>
#include <string_view>

#include "broker/control/context.h"
#include "common/io/acceptor.h"

namespace pssp::control {

// Binds `address`, and logs it as serving `role`. Throws a Failure.
std::unique_ptr<io::Acceptor> start_listening(Context& context, std::string_view role, const Address& address,
                                              io::Acceptor::OnAccepted on_accepted);

// Raises the soft limit on open files to the hard one, and returns it.
uint64_t raise_descriptor_limit();

}  // namespace pssp::control
