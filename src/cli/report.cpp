#include "cli/report.h"

#include <array>
#include <memory>

#include "common/base/text.h"
#include "common/console/console.h"
#include "common/wire/error.h"

namespace pssp::cli {
namespace {

constexpr auto kAdvice = std::to_array<std::pair<std::string_view, std::string_view>>({
    {wire::code::kAuthenticationFailed, "check client_id, username and password in the profile"},
    {wire::code::kCredentialsChanged, "get a new profile from the broker's operator"},
    {wire::code::kPublishNotAuthorized, "check the principal's publish filters"},
    {wire::code::kSubscribeNotAuthorized, "check the principal's subscribe filters"},
    {wire::code::kDeliveryNotAuthorized,
     "check that the principal has a grant for exactly this filter and group"},
    {wire::code::kSubscriptionTakenOver, "give each subscriber its own --worker-id"},
    {wire::code::kManagementAuthenticationFailed,
     "check that the service ID is listed and enabled, and that the private key is that service's"},
    {wire::code::kUnknownOperation, "the broker is older than this command"},
    {wire::code::kManagementClockSkew, "check the clocks of both machines"},
    {wire::code::kManagementNotAuthorized, "check the service's entry in [[management.allowed_services]]"},
});

}  // namespace

void say(std::string_view text) {
  console::remark(concat("pssp: ", text));
}

std::string describe(const std::exception& error) {
  const auto* typed = dynamic_cast<const Error*>(&error);
  if (typed == nullptr || typed->kind() == Error::Kind::configuration) return error.what();
  std::string line = concat(typed->code(), ": ", error.what());
  for (const auto& [code, advice] : kAdvice) {
    if (code == typed->code()) line += concat("; ", advice);
  }
  return line;
}

ClientOptions reporting_options() {
  // Only the library's callback thread touches it.
  const auto offline = std::make_shared<bool>(false);
  return {
      .on_connected =
          [offline] {
            if (*offline) say("connected again");
            *offline = false;
          },
      .on_disconnected =
          [offline](const Error& error) {
            if (!*offline) say(concat(describe(error), "; reconnecting"));
            *offline = true;
          },
      .on_error =
          [](const Error& error) {
            if (error.kind() == Error::Kind::delivery) say(describe(error));
            if (error.retry_after()) say(concat(describe(error), "; retrying"));
          },
  };
}

}  // namespace pssp::cli
