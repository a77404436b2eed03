#pragma once

#include <memory>

#include "broker/auth/principal.h"

namespace pssp::auth {

// Who a principal is and what it may do, without its credentials. It decides every publish and subscription.
// A session holds one for as long as it lasts, so the filters and grants are packed into a single allocation.
class PackedPrincipal {
 public:
  explicit PackedPrincipal(const Principal& principal);

  // `topic` is valid. The search starts at the publish filter that `likely_filter` stands for, and leaves
  // there the one that matched, so a caller that keeps it usually needs one comparison. It is 0 at first.
  bool may_publish(std::string_view topic, size_t& likely_filter) const;
  bool may_subscribe(std::string_view filter) const;
  bool has_shared_grant() const { return has_shared_grant_; }
  bool has_shared_grant(std::string_view filter, std::string_view share_group) const;
  // Whether it may take a broadcast of `filter`: by a grant for that very filter, by a narrowable grant, or
  // by being an administrator that has no other grant for it. Narrowing never reaches a topic that one of the
  // principal's shared grants matches.
  bool has_broadcast_grant(std::string_view filter) const;
  // The notBefore of the grant that authorizes such a subscription, or 0. The group is "" for broadcast.
  uint64_t not_before_unix_ms(std::string_view filter, std::string_view share_group = {}) const;

  // Decides every subscription, in any protocol. Returns the group that it joins, or "" for broadcast.
  wire::OrError<std::string> authorize(const wire::Subscribe& request) const;

  // As in Principal.
  const std::string client_id;
  const int64_t id;
  const uint64_t first_offset;
  const uint64_t created_unix_ms;
  const Kind kind;

 private:
  std::string_view publish_filters() const { return {rules_.get(), publish_end_}; }
  std::string_view subscribe_filters() const {
    return {rules_.get() + publish_end_, subscribe_end_ - publish_end_};
  }
  std::string_view packed_grants() const {
    return {rules_.get() + subscribe_end_, grants_end_ - subscribe_end_};
  }

  bool has_shared_grant_ = false;
  uint32_t publish_end_ = 0;  // These three are where each list ends in `rules_`.
  uint32_t subscribe_end_ = 0;
  uint32_t grants_end_ = 0;
  std::unique_ptr<char[]> rules_;
};

}  // namespace pssp::auth
