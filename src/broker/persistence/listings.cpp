#include "broker/persistence/listings.h"

#include "broker/persistence/paging.h"
#include "common/base/glob.h"

namespace pssp::persistence {
namespace {

// Both are above the largest page.
constexpr size_t kPrincipalsSearched = 1024;
constexpr size_t kAuditEntriesSearched = 4096;

constexpr int64_t kTopicCountOperations = 32'768;
constexpr size_t kMaxUnfinishedCounts = 16;
// No topic starts with it.
constexpr char kUnfinishedMark = '#';

bool is_wanted(const messages::ListPrincipals& request, const auth::Principal& principal) {
  const auto is_in_group = [&](const auth::Grant& grant) { return grant.share_group == request.share_group; };
  return request.kind.value_or(principal.kind) == principal.kind &&
         (request.share_group.empty() || std::ranges::any_of(principal.grants, is_in_group));
}

bool is_wanted(const messages::ListAudit& request, const store::AuditEntry& entry) {
  const auto fits = [](const std::optional<std::string>& pattern, const std::string& text) {
    return !pattern || glob_matches(*pattern, text);
  };
  return entry.unix_ms >= request.since_unix_ms && entry.unix_ms < request.before_unix_ms &&
         fits(request.actor, entry.actor) && fits(request.action, entry.action) &&
         fits(request.target, entry.target) && fits(request.outcome, entry.outcome);
}

}  // namespace

json::Object describe_principal(const auth::Principal& principal) {
  return principal.to_json().set("createdAt", principal.created_unix_ms);
}

json::Object list_principals(store::PrincipalTable& principals, const messages::ListPrincipals& request) {
  const std::string& pattern = request.client_id_pattern;
  // Only the IDs that start as the pattern does are searched. No ID has a character above the tilde.
  const std::string prefix = pattern.substr(0, pattern.find('*'));
  std::string before_prefix = prefix;
  if (!prefix.empty()) {
    --before_prefix.back();
    before_prefix += '~';
  }
  std::vector<std::string> ids =
      principals.client_ids(std::max(before_prefix, request.page.after.value_or("")), kPrincipalsSearched);
  std::erase_if(ids, [&](const std::string& id) { return !id.starts_with(prefix); });

  const size_t limit = request.page.limit;
  std::vector<auth::Principal> found;
  for (auto id = ids.begin(); id != ids.end() && found.size() <= limit; ++id) {
    if (!glob_matches(pattern, *id)) continue;
    auth::Principal principal = principals.find(*id).value();
    if (is_wanted(request, principal)) found.push_back(std::move(principal));
  }
  json::Object page = make_page(found, limit, describe_principal, std::mem_fn(&auth::Principal::client_id));
  if (found.size() <= limit && ids.size() == kPrincipalsSearched) page.set("next", ids.back());
  return page;
}

wire::Outcome list_audit(store::AuditTrail& audit, const messages::ListAudit& request) {
  const std::optional<uint64_t> after = page_after(request.page, INT64_MAX);
  if (!after) return bad_page_error();
  const size_t limit = request.page.limit;
  constexpr size_t kEntriesAtOnce = 128;
  std::vector<store::AuditEntry> found;
  uint64_t searched_to = *after;
  bool has_more = true;
  for (size_t searched = 0; has_more && found.size() <= limit && searched < kAuditEntriesSearched;
       searched += kEntriesAtOnce) {
    std::vector<store::AuditEntry> entries = audit.newest_before(searched_to, kEntriesAtOnce);
    // The clock may have been set back, so one entry that is too old does not end the search.
    const auto is_recent = [&](const store::AuditEntry& entry) {
      return entry.unix_ms >= request.since_unix_ms;
    };
    has_more = entries.size() == kEntriesAtOnce && std::ranges::any_of(entries, is_recent);
    for (store::AuditEntry& entry : entries) {
      searched_to = entry.id;
      if (is_wanted(request, entry)) found.push_back(std::move(entry));
    }
  }
  json::Object page =
      make_page(found, limit, std::mem_fn(&store::AuditEntry::to_json), std::mem_fn(&store::AuditEntry::id));
  if (found.size() <= limit && has_more) page.set("next", concat(searched_to));
  return page;
}

std::optional<TopicLister::Count> TopicLister::begin_or_resume(const messages::ListTopics& request) {
  const std::string after = request.page.after.value_or("");
  if (!after.starts_with(kUnfinishedMark))
    return Count{after, {store_.log, store_.lifetimes, request.filter, after, request.page.limit}};
  auto entry = unfinished_.extract(parse_unsigned(after.substr(1)).value_or(0));
  if (!entry) return std::nullopt;
  return std::move(entry.mapped());
}

wire::Outcome TopicLister::list(const messages::ListTopics& request) {
  std::optional<Count> count = begin_or_resume(request);
  if (!count) return bad_page_error();
  store::Budget budget(kTopicCountOperations);
  count->survey.step(budget);

  json::Array items;
  for (const store::TopicSurvey::Item& item : count->survey.items()) {
    items.emplace_back(json::Object{{"topic", item.topic},
                                    {"messages", item.messages},
                                    {"bytes", item.bytes},
                                    {"firstAt", item.first_unix_ms},
                                    {"lastAt", item.last_unix_ms}});
  }
  std::optional<std::string> next = count->survey.next();
  if (next == count->after) {
    if (unfinished_.size() == kMaxUnfinishedCounts) unfinished_.erase(unfinished_.begin());
    unfinished_.emplace(++last_count_, std::move(*count));
    next = concat(kUnfinishedMark, last_count_);
  }
  return json::Object{{"items", std::move(items)}}.set_if("next", next);
}

}  // namespace pssp::persistence
