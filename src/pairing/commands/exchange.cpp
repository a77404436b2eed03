#include "pairing/commands/exchange.h"

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::pairing::commands {
namespace {

// Standard input may be a file, which cannot be waited for together with sockets.
constexpr auto kKeyboardInterval = std::chrono::milliseconds(25);

std::string code_line(const Session& session) {
  return concat("\n    Code: ", session.code().insert(3, " "), '\n');
}

void wait_out(State state, const Session& session, Relays& relays) {
  while (session.state() == state) relays.step(kNever);
}

// The relays are served meanwhile, so the peer's abort or a timeout ends the question.
void ask_for_approval(std::string_view question, Session& session, Relays& relays, Terminal& terminal) {
  const State asking = session.state();
  terminal.ask(question);
  while (session.state() == asking) {
    const std::optional<Answer> answer = terminal.poll_answer();
    if (!answer) {
      relays.step(Clock::now() + kKeyboardInterval);
    } else if (answer == Answer::yes) {
      session.approve(Now::read());
    } else {
      session.abort(answer == Answer::no ? AbortReason::user_denied : AbortReason::sas_mismatch, Now::read());
    }
  }
}

std::string_view awaited(State state, Role role) {
  if (state == State::waiting) return "a device to use the code";
  if (state == State::transferring) return "the payload";
  const bool here = role == Role::source || state == State::awaiting_confirmation;
  return here ? "an answer on this device" : "an answer on the other device";
}

[[noreturn]] void throw_aborted(const Session& session, Role role, const Relays& relays) {
  const AbortRecord& abort = session.abort_record().value();
  if (relays.stranded()) throw Failure("pairing failed at " + relays.problems());
  if (relays.interrupted() && !abort.by_peer) throw Failure("pairing was interrupted");
  const char* where = abort.by_peer ? "the other device" : "this device";
  switch (abort.reason) {
    case AbortReason::user_denied:
      throw Failure(concat("pairing was refused on ", where));
    case AbortReason::sas_mismatch:
      throw Failure(concat(where, " found a mismatch of the codes: someone else may have seen the QR code"));
    case AbortReason::timeout:
      if (abort.by_peer) throw Failure("pairing timed out on the other device");
      throw Failure(concat("pairing timed out waiting for ", awaited(abort.during, role)));
    case AbortReason::protocol_error:
      break;
  }
  throw Failure(concat(where, " reported a protocol error"));
}

}  // namespace

bool run_source(Source& source, const std::string& description, Relays& relays, Terminal& terminal) {
  bool warned = false;
  while (source.state() == State::waiting) {
    relays.step(kNever);
    if (source.refused_version() && !warned) {
      warned = true;
      terminal.say(concat("Refused a device that speaks pairing version ", *source.refused_version(),
                          "; this program speaks version ", kProtocolVersion, '.'));
    }
  }
  if (source.state() == State::confirming) {
    terminal.say(code_line(source));
    ask_for_approval(concat("Send ", description, "?\nOnly if the new device shows the same code."), source,
                     relays, terminal);
  }
  if (!source.finished()) terminal.say("Waiting for the new device to accept it.");
  wait_out(State::payload_exchanged, source, relays);
  relays.finish();

  if (source.state() == State::aborted) throw_aborted(source, Role::source, relays);
  if (source.state() == State::import_failed) throw Failure("the other device could not store what was sent");
  if (source.state() == State::unconfirmed && !relays.all_accepted()) {
    throw Failure("the payload was not accepted by " + relays.problems());
  }
  return source.state() == State::completed;
}

void run_target(Target& target, const std::function<void(const Payload&)>& store, Relays& relays,
                Terminal& terminal) {
  if (!target.finished()) {
    terminal.say(code_line(target));
    terminal.say("Compare it with the code on the other device, and answer there first.");
  }
  wait_out(State::confirming, target, relays);
  if (target.state() == State::awaiting_confirmation) {
    const std::string what =
        target.description().empty() ? "a secret that it does not describe" : printable(target.description());
    ask_for_approval(
        concat("The other device offers ", what, ".\nAccept it? Only if it showed the same code."), target,
        relays, terminal);
  }
  wait_out(State::transferring, target, relays);
  if (const Payload* payload = target.payload()) {
    try {
      store(*payload);
    } catch (const Failure&) {
      target.complete(false, Now::read());
      relays.finish();
      throw;
    }
    target.complete(true, Now::read());
  }
  relays.finish();
  if (target.state() == State::aborted) throw_aborted(target, Role::target, relays);
}

}  // namespace pssp::pairing::commands
