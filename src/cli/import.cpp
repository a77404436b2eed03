#include "cli/import.h"

#include <algorithm>
#include <span>

#include "cli/columns.h"
#include "cli/password_file.h"
#include "cli/report.h"
#include "cli/text_file.h"
#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/wire/error.h"

namespace pssp::cli {
namespace {

constexpr size_t kMaxFleetFileBytes = 32 * kMiB;
// Each batch costs three syncs here, and an interruption repeats at most one.
constexpr size_t kImportBatch = 500;

// Whether the broker has judged this one request, so that it has certainly not taken effect.
bool is_verdict(const Error& error) {
  return error.kind() == Error::Kind::invalid_request || error.kind() == Error::Kind::not_authorized ||
         error.code() == wire::code::kAlreadyExists || error.code() == wire::code::kLimitExceeded;
}

class Import {
 public:
  Import(ManagementClient& broker, const ImportFlags& flags) : broker_(broker), flags_(flags) {}

  void run(bool as_json) {
    read();
    check_with_broker();
    if (flags_.dry_run) {
      for (const Candidate& candidate : candidates_) {
        if (candidate.exists) existing_.push_back(candidate.member.request.client_id);
      }
      created_ = candidates_.size() - existing_.size();
    } else {
      PasswordFile passwords(flags_.passwords_out);
      create(choose(passwords), passwords);
    }
    print_summary(as_json);
  }

 private:
  struct Candidate {
    FleetMember member;
    bool exists = false;
  };

  void read() {
    const std::string text = read_text_file(flags_.file, flags_.encoding, kMaxFleetFileBytes);
    Fleet fleet;
    try {
      fleet = parse_fleet(text, flags_.fleet);
    } catch (const Failure& failure) {
      throw Failure(concat(printable(flags_.file), ": ", failure.what()));
    }
    fail_on(fleet.problems);
    candidates_.reserve(fleet.members.size());
    for (FleetMember& member : fleet.members) candidates_.push_back({std::move(member)});
  }

  void check_with_broker() {
    std::vector<std::string> problems;
    for (size_t start = 0; start < candidates_.size() && problems.size() < kMaxFleetProblems;
         start += kImportBatch) {
      const std::span batch =
          std::span(candidates_).subspan(start, std::min(kImportBatch, candidates_.size() - start));
      std::vector<ProvisionRequest> requests;
      for (const Candidate& candidate : batch) requests.emplace_back(candidate.member.request).dry_run = true;
      const std::vector<ProvisionOutcome> outcomes = broker_.provision_each(requests);
      for (size_t index = 0; index < batch.size(); ++index) {
        if (const Error* error = std::get_if<Error>(&outcomes[index])) {
          if (!is_verdict(*error)) throw Error(*error);
          problems.push_back(concat(batch[index].member.place, ": ", describe(*error)));
        } else {
          batch[index].exists = !std::get<ProvisionResult>(outcomes[index]).created;
        }
      }
      if (problems.empty()) show_progress("checked", start + batch.size(), candidates_.size());
    }
    fail_on(problems);
  }

  // A principal that exists keeps its password, unless an interrupted run made it and lost that.
  std::vector<FleetMember> choose(const PasswordFile& passwords) {
    std::vector<FleetMember> chosen;
    std::vector<std::string> problems;
    for (auto& [member, exists] : candidates_) {
      const std::string& client_id = member.request.client_id;
      if (passwords.has(client_id) && !exists) {
        problems.push_back(concat(member.place, ": ", printable(flags_.passwords_out), " has a password for ",
                                  client_id, ", but the broker has no such principal; name a new file"));
      } else if (passwords.has(client_id)) {
        ++imported_before_;
      } else if (exists && !passwords.is_in_doubt(client_id)) {
        existing_.push_back(client_id);
      } else {
        member.request.fail_if_exists = !passwords.is_in_doubt(client_id);
        chosen.push_back(std::move(member));
      }
    }
    fail_on(problems);
    return chosen;
  }

  void create(std::span<const FleetMember> members, PasswordFile& passwords) {
    std::string failure;
    for (size_t start = 0; start < members.size() && failure.empty(); start += kImportBatch) {
      failure =
          create_batch(members.subspan(start, std::min(kImportBatch, members.size() - start)), passwords);
      if (failure.empty()) show_progress("created", created_, members.size());
    }
    passwords.save_doubts();
    if (failure.empty()) return;
    throw Failure(concat(printable(flags_.file), ": ", failure, "; ", created_, " of ", members.size(),
                         " were created, and running this again continues"));
  }

  // Returns the first failure, if there is one.
  std::string create_batch(std::span<const FleetMember> batch, PasswordFile& passwords) {
    std::vector<ProvisionRequest> requests;
    for (const FleetMember& member : batch) {
      requests.push_back(member.request);
      passwords.doubt(member.request.client_id);
    }
    passwords.save_doubts();
    const std::vector<ProvisionOutcome> outcomes = broker_.provision_each(requests);
    std::vector<ProvisionResult> results;
    std::string failure;
    for (size_t index = 0; index < batch.size(); ++index) {
      if (const Error* error = std::get_if<Error>(&outcomes[index])) {
        if (is_verdict(*error) && requests[index].fail_if_exists)
          passwords.clear_doubt(requests[index].client_id);
        if (failure.empty()) failure = concat(batch[index].place, ": ", describe(*error));
      } else {
        results.push_back(std::get<ProvisionResult>(outcomes[index]));
      }
    }
    passwords.append(results);
    created_ += results.size();
    return failure;
  }

  void fail_on(const std::vector<std::string>& problems) const {
    if (problems.empty()) return;
    const size_t last = std::min(problems.size(), kMaxFleetProblems) - 1;
    for (size_t index = 0; index < last; ++index) say(concat(printable(flags_.file), ": ", problems[index]));
    throw Failure(concat(printable(flags_.file), ": ", problems[last], "; nothing was imported",
                         problems.size() >= kMaxFleetProblems ? ", and the check stopped here" : ""));
  }

  // Once a second, and at the end of each step.
  void show_progress(std::string_view verb, size_t done, size_t total) {
    if (done < total && Clock::now() < next_progress_) return;
    say(concat(verb, ' ', done, " of ", total));
    next_progress_ = Clock::now() + std::chrono::seconds(1);
  }

  void print_summary(bool as_json) const {
    if (as_json) {
      console::print(
          json::Object{{"created", created_}, {"importedBefore", imported_before_}, {"existing", existing_}}
              .dump());
      return;
    }
    console::print(concat(flags_.dry_run ? "Would create " : "Created ", count_of(created_, "principal")));
    if (imported_before_ > 0) console::print(concat("Imported before: ", imported_before_));
    if (!existing_.empty()) {
      console::print(concat("Left unchanged, since they exist already: ", existing_.size(), " (",
                            printable(console::join(existing_, ", "), 200), ")"));
    }
    if (created_ + imported_before_ > 0 && !flags_.dry_run)
      console::print(concat("The passwords are in ", printable(flags_.passwords_out)));
  }

  ManagementClient& broker_;
  const ImportFlags& flags_;
  std::vector<Candidate> candidates_;
  size_t created_ = 0;
  size_t imported_before_ = 0;
  std::vector<std::string> existing_;
  Instant next_progress_;
};

}  // namespace

void import_fleet(ManagementClient& broker, const ImportFlags& flags, bool as_json) {
  if (flags.passwords_out.empty() && !flags.dry_run)
    throw Failure("pass --passwords-out FILE, which gets the only copy of the new passwords, or --dry-run");
  Import(broker, flags).run(as_json);
}

}  // namespace pssp::cli
