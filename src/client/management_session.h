#pragma once

#include <mutex>

#include "client/fork.h"
#include "client/login.h"
#include "client/request_frames.h"
#include "pssp/management.h"

namespace pssp {

namespace client {
inline constexpr std::chrono::milliseconds kMaxManagementTimeout = std::chrono::hours(24);
}  // namespace client

// A ManagementClient's connection, which it opens when a call needs one. Any thread may call it.
class ManagementClient::Session {
 public:
  explicit Session(const ManagementOptions& options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  json::Object call(std::string_view op, json::Object members,
                    std::optional<std::chrono::milliseconds> timeout = {});
  // Pipelines one request for each of `members`, and appends the responses in that order. If it throws,
  // `responses` has those that came.
  void call_each(std::string_view op, std::vector<json::Object> members,
                 std::vector<client::Response>& responses,
                 std::optional<std::chrono::milliseconds> timeout = {});
  void close();

 private:
  client::Link take_link(client::Patience patience);
  void hang_up();

  const Address address_;
  crypto::ServiceIdentity service_;
  const std::vector<crypto::Key> pins_;
  const std::chrono::milliseconds timeout_;
  const client::Signal close_signal_;

  const client::OwningProcess process_;
  std::mutex mutex_;
  std::optional<client::Link> link_;
  uint64_t last_request_id_ = 0;
};

}  // namespace pssp
