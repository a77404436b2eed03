#pragma once

#include <map>

#include "broker/messages/management_requests.h"
#include "broker/persistence/store/store.h"
#include "broker/persistence/store/topic_survey.h"

// The lists of principals, audit entries and topics. Each request searches a bounded stretch, so that a
// filter which matches little holds up no message.
namespace pssp::persistence {

// An item of listPrincipals.
json::Object describe_principal(const auth::Principal& principal);

json::Object list_principals(store::PrincipalTable& principals, const messages::ListPrincipals& request);
wire::Outcome list_audit(store::AuditTrail& audit, const messages::ListAudit& request);

// A topic may have more messages than one request can count. That request gives an empty page, whose `next`
// names the unfinished count, and the following one goes on with it.
class TopicLister {
 public:
  explicit TopicLister(store::Store& store) : store_(store) {}

  wire::Outcome list(const messages::ListTopics& request);

 private:
  struct Count {
    std::string after;  // Where its page began.
    store::TopicSurvey survey;
  };

  std::optional<Count> begin_or_resume(const messages::ListTopics& request);

  store::Store& store_;
  std::map<uint64_t, Count> unfinished_;
  uint64_t last_count_ = 0;
};

}  // namespace pssp::persistence
