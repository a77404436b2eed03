#include "pairing/commands/commands.h"

#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "pairing/commands/exchange.h"
#include "pairing/commands/parcel.h"
#include "pairing/commands/qr_code.h"

namespace pssp::pairing::commands {
namespace {

using std::chrono::seconds;

// The QR code's image, which holds the session secret and is of no use afterwards.
class TemporaryImage {
 public:
  TemporaryImage(std::string path, std::string_view png) : path_(std::move(path)) {
    write_private_file(path_, png);
  }
  TemporaryImage(const TemporaryImage&) = delete;
  TemporaryImage& operator=(const TemporaryImage&) = delete;
  ~TemporaryImage() { unlink(path_.c_str()); }

 private:
  std::string path_;
};

pairing::Timeouts timeouts_of(const SessionOptions& options) {
  return {.total = seconds(options.timeout_seconds), .step = seconds(options.step_timeout_seconds)};
}

std::vector<RelayUrl> relays_of(const SessionOptions& options) {
  if (options.relays.size() > kMaxRelays) throw Failure(concat("give at most ", kMaxRelays, " relays"));
  std::vector<RelayUrl> urls;
  urls.reserve(options.relays.size());
  for (const std::string& text : options.relays) urls.push_back(RelayUrl::parse(text));
  return urls;
}

void check_fits(const Parcel& parcel, size_t relay_message_bytes) {
  const size_t frame_bytes = publish_frame_bytes(encode_message(parcel.payload).size());
  if (frame_bytes <= relay_message_bytes) return;
  throw Failure(concat(parcel.description, " is too large for the relay: it needs a message of ", frame_bytes,
                       " bytes, and the limit is ", relay_message_bytes,
                       " (if the relay allows more, say so with --relay-message-bytes)"));
}

// Leaves the whole code in a window of `lines`, with the cursor below it, if either drawing allows that.
void draw_to_fit(const QrCode& code, size_t lines, Terminal& terminal) {
  const size_t needed = code.half_block_lines() + 1;
  if (needed <= lines) return terminal.say(code.to_half_blocks());
  terminal.say(concat("If this does not scan, use --png, or a window of ", needed, " lines."));
  terminal.say(code.to_sextants());
}

void offer_parcel(Parcel parcel, const SendOptions& options, Relays& relays, Terminal& terminal) {
  check_fits(parcel, options.relay_message_bytes);
  Source source(std::move(parcel.payload), parcel.description, timeouts_of(options.session), Now::read());
  std::optional<TemporaryImage> image;
  {
    // Subscribing first keeps whoever sees the key from claiming its subscription.
    SecretText uri = source.invitation(relays.connect(source)).to_uri();
    if (const std::string problems = relays.problems(); !problems.empty())
      terminal.say("Skipping " + problems);
    std::optional<QrCode> drawn;
    if (options.png_path) {
      image.emplace(*options.png_path, QrCode(uri.view()).to_png());
      terminal.say(concat("The QR code is in ", printable(*options.png_path), " until pairing ends."));
    } else if (options.draw_qr_code) {
      drawn.emplace(uri.view());
    }
    // In a window the drawing comes last, so that no text scrolls it away.
    const std::optional<size_t> window_lines = Terminal::lines();
    if (drawn && !window_lines) terminal.say(drawn->to_half_blocks());
    write_all(STDOUT_FILENO, uri.append("\n").view(), "standard output");
    terminal.say(
        concat("Offering ", parcel.description, ". Within ", options.session.timeout_seconds,
               " s, scan the QR code or give the URI to `pssp pair receive`; show it to nobody else."));
    if (drawn && window_lines) draw_to_fit(*drawn, *window_lines, terminal);
  }
  const bool confirmed = run_source(source, parcel.description, relays, terminal);
  terminal.say(confirmed
                   ? concat("Paired: the new device has stored ", parcel.description, '.')
                   : concat("Sent, unconfirmed: check that the new device has ", parcel.description, '.'));
}

Parcel pack_and_wipe(Profile profile) {
  Parcel parcel = pack_profile(profile);
  crypto::wipe(profile.password);
  return parcel;
}

Parcel provision(const NewPrincipal& principal, bool& created) {
  ProvisionRequest request = principal.request;
  // Otherwise pairing would rotate, and on a refusal delete, the credential of a device in service.
  request.fail_if_exists = true;
  request.keep_password = false;
  ProvisionResult result;
  try {
    result = ManagementClient(principal.management).provision(request);
  } catch (const Error& error) {
    if (error.code() != "timeout" && error.code() != "connection_lost") throw;
    throw Failure(concat(error.what(), "; check whether \"", printable(request.client_id), "\" was created"));
  }
  created = true;
  Profile profile = principal.endpoint;
  profile.client_id = result.client_id;
  profile.username = result.username;
  profile.password = std::move(result.password);
  return pack_and_wipe(std::move(profile));
}

// Says what became of it.
std::string withdraw(const NewPrincipal& principal) {
  const std::string client_id = printable(principal.request.client_id);
  try {
    ManagementClient(principal.management).delete_principal(principal.request.client_id);
    return concat("the principal \"", client_id, "\" was deleted again");
  } catch (const Error& error) {
    return concat("the principal \"", client_id, "\" could not be deleted (", error.what(),
                  "), so run `pssp admin delete ", client_id, '`');
  }
}

// The principal stays only if the new device has it, or may have it and has not said otherwise.
void offer_new_principal(const SendOptions& options, Relays& relays, Terminal& terminal) {
  bool created = false;
  try {
    offer_parcel(provision(*options.principal, created), options, relays, terminal);
  } catch (const std::exception& error) {
    if (!created) throw;
    throw Failure(concat(error.what(), "; ", withdraw(*options.principal)));
  }
}

pairing::Invitation read_invitation(const ReceiveOptions& options, Terminal& terminal) {
  if (options.uri) return Invitation::parse(trim(*options.uri));
  // `zbarimg` puts this before what it has read, unless it is given --raw.
  constexpr std::string_view kScannerPrefix = "QR-Code:";
  const SecretText line = terminal.read_line("Pairing URI: ", 2 * kMaxUriBytes);
  std::string_view uri = trim(line.view());
  if (uri.empty()) throw Failure("no pairing URI was given, as an argument or on standard input");
  if (uri.starts_with(kScannerPrefix)) uri.remove_prefix(kScannerPrefix.size());
  return Invitation::parse(uri);
}

}  // namespace

void send(const SendOptions& options) {
  if (options.session.relays.empty()) throw Failure("name a relay with --relay; there is no default");
  if (options.png_path) check_can_create(*options.png_path);
  // Read before signals are caught, since the file may be a pipe that never ends.
  std::optional<Parcel> parcel;
  if (options.file_path) parcel = pack_file(*options.file_path);
  if (options.profile_path) parcel = pack_and_wipe(Profile::load(*options.profile_path));

  Terminal terminal;
  Relays relays(relays_of(options.session), options.session.relay_ca_file,
                seconds(options.session.connect_timeout_seconds));
  parcel ? offer_parcel(std::move(*parcel), options, relays, terminal)
         : offer_new_principal(options, relays, terminal);
}

void receive(const ReceiveOptions& options) {
  check_can_create(options.output_path);
  std::vector<RelayUrl> urls = relays_of(options.session);
  Terminal terminal;
  std::optional<Invitation> invitation = read_invitation(options, terminal);
  Target target(*invitation, timeouts_of(options.session), Now::read());
  if (urls.empty()) urls = invitation->relays;
  if (urls.size() > kMaxRelays) urls.resize(kMaxRelays);
  invitation.reset();

  Relays relays(std::move(urls), options.session.relay_ca_file,
                seconds(options.session.connect_timeout_seconds));
  relays.connect(target);
  std::string description;
  const auto keep = [&](const Payload& payload) {
    const Unpacked unpacked = unpack(payload, options.output_path);
    store(unpacked, options.output_path);
    description = unpacked.description;
  };
  run_target(target, keep, relays, terminal);
  terminal.say(concat("Paired: wrote ", description, " to ", printable(options.output_path), '.'));
}

}  // namespace pssp::pairing::commands
