#include "pssp/management.h"

#include <algorithm>
#include <cstdlib>

#include "client/errors.h"
#include "client/management_json.h"
#include "client/management_session.h"
#include "common/base/text.h"

namespace pssp {
namespace {

constexpr uint64_t kMaxPageItems = 1000;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : std::string(trim(value));
}

std::optional<uint64_t> number_variable(const char* name, uint64_t max) {
  const std::string text = variable(name);
  if (text.empty()) return std::nullopt;
  const std::optional<uint64_t> number = parse_unsigned(text);
  if (!number || *number < 1 || *number > max)
    throw client::configuration_error(concat(name, " must be a number from 1 to ", max));
  return number;
}

// Runs a call whose result may not have the shape that it reads.
template <typename Call>
auto reading_result(Call call) {
  try {
    return call();
  } catch (const json::Error& error) {
    throw client::protocol_error(error.what());
  }
}

json::Object letter_members(std::string_view share_group, const LetterIds& letter_ids) {
  json::Object members{{"shareGroup", share_group}};
  if (letter_ids) members.set("ids", json::Array(letter_ids->begin(), letter_ids->end()));
  return members;
}

}  // namespace

ManagementOptions ManagementOptions::from_environment() {
  ManagementOptions options;
  if (std::string host = variable("PSSP_MANAGEMENT_HOST"); !host.empty()) options.host = std::move(host);
  options.port = number_variable("PSSP_MANAGEMENT_PORT", UINT16_MAX).value_or(options.port);
  options.service_id = variable("PSSP_MANAGEMENT_SERVICE_ID");
  options.private_key_file = variable("PSSP_MANAGEMENT_PRIVATE_KEY_FILE");
  const std::string pins = variable("PSSP_MANAGEMENT_BROKER_PUBLIC_KEY");
  for (size_t start = 0; start < pins.size();) {
    const size_t end = std::min(pins.find(',', start), pins.size());
    options.pins.push_back(pins.substr(start, end - start));
    start = end + 1;
  }
  if (const auto timeout =
          number_variable("PSSP_MANAGEMENT_TIMEOUT_MS", client::kMaxManagementTimeout.count())) {
    options.timeout = std::chrono::milliseconds(*timeout);
  }
  return options;
}

ManagementClient::ManagementClient(const ManagementOptions& options)
    : session_(std::make_unique<Session>(options)) {}
ManagementClient::ManagementClient(ManagementClient&&) noexcept = default;
ManagementClient& ManagementClient::operator=(ManagementClient&&) noexcept = default;
ManagementClient::~ManagementClient() = default;

ProvisionResult ManagementClient::provision(const ProvisionRequest& request) {
  const json::Object result = session_->call("provisionPrincipal", client::provision_members(request));
  return reading_result([&] { return client::read_provision_result(result); });
}

std::vector<ProvisionOutcome> ManagementClient::provision_each(
    const std::vector<ProvisionRequest>& requests) {
  std::vector<json::Object> members(requests.size());
  std::transform(requests.begin(), requests.end(), members.begin(), client::provision_members);
  std::vector<client::Response> responses;
  try {
    session_->call_each("provisionPrincipal", std::move(members), responses);
  } catch (const Error& error) {
    responses.resize(requests.size(), {.outcome = error});
  }
  std::vector<ProvisionOutcome> outcomes;
  for (client::Response& response : responses) {
    try {
      outcomes.emplace_back(
          reading_result([&] { return client::read_provision_result(response.take_or_throw()); }));
    } catch (const Error& error) {
      outcomes.emplace_back(error);
    }
  }
  return outcomes;
}

ProvisionResult ManagementClient::rotate_password(std::string_view client_id) {
  const json::Object result = session_->call("rotatePassword", {{"clientId", client_id}});
  return reading_result([&] { return client::read_provision_result(result); });
}

UpdatedGrants ManagementClient::update_grants(std::string_view client_id, const GrantChanges& changes) {
  const json::Object result =
      session_->call("updateGrants", {{"clientId", client_id},
                                      {"add", client::grants_to_json(changes.add)},
                                      {"remove", client::grants_to_json(changes.remove)}});
  return reading_result([&] { return client::read_updated_grants(result); });
}

std::string ManagementClient::get_principal(std::string_view client_id) {
  return session_->call("getPrincipal", {{"clientId", client_id}}).dump();
}

bool ManagementClient::delete_principal(std::string_view client_id) {
  const json::Object result = session_->call("deletePrincipal", {{"clientId", client_id}});
  return reading_result([&] { return result.boolean("deleted"); });
}

std::optional<PrincipalErasure> ManagementClient::erase_principal(std::string_view client_id) {
  const json::Object result =
      session_->call("deletePrincipal", {{"clientId", client_id}, {"eraseMessages", true}});
  return reading_result([&]() -> std::optional<PrincipalErasure> {
    if (!result.boolean("deleted")) return std::nullopt;
    return PrincipalErasure{result.integer("erasureId"), result.strings("erasedTopics"),
                            result.strings("sharedTopics")};
  });
}

uint64_t ManagementClient::erase_messages(std::string_view filter, std::optional<uint64_t> before_unix_ms) {
  const json::Object result =
      session_->call("eraseMessages", json::Object{{"filter", filter}}.set_if("before", before_unix_ms));
  return reading_result([&] { return result.integer("erasureId"); });
}

ErasureStatus ManagementClient::erase_status(std::optional<uint64_t> erasure_id) {
  const json::Object result = session_->call("eraseStatus", json::Object().set_if("erasureId", erasure_id));
  return reading_result([&] {
    return ErasureStatus{result.integer("erasureId"), result.string("state"), result.integer("requestedAt"),
                         result.optional_integer("finishedAt").value_or(0)};
  });
}

std::vector<DeadLetter> ManagementClient::list_dead_letters(std::string_view share_group) {
  return reading_result([&] {
    std::vector<DeadLetter> letters;
    json::Object members{{"limit", kMaxPageItems}};
    if (!share_group.empty()) members.set("shareGroup", share_group);
    for (;;) {
      const json::Object page = session_->call("listDeadLetters", members);
      for (const json::Value& item : page.array("items")) letters.push_back(client::read_dead_letter(item));
      if (!page.has("next")) return letters;
      members.set("after", page.string("next"));
    }
  });
}

RetriedLetters ManagementClient::retry_dead_letters(std::string_view share_group,
                                                    const LetterIds& letter_ids) {
  if (letter_ids && letter_ids->empty()) return {};
  const json::Object result = session_->call("retryDeadLetters", letter_members(share_group, letter_ids));
  return reading_result([&] {
    return RetriedLetters{result.integer("retried"), result.integer("expired"), result.integer("withheld")};
  });
}

uint64_t ManagementClient::drop_dead_letters(std::string_view share_group, const LetterIds& letter_ids) {
  if (letter_ids && letter_ids->empty()) return 0;
  const json::Object result = session_->call("dropDeadLetters", letter_members(share_group, letter_ids));
  return reading_result([&] { return result.integer("dropped"); });
}

std::string ManagementClient::request(std::string_view op, std::string_view members_json,
                                      std::optional<std::chrono::milliseconds> timeout) {
  return session_->call(op, client::parse_members(members_json), timeout).dump();
}

void ManagementClient::close() {
  session_->close();
}

}  // namespace pssp
