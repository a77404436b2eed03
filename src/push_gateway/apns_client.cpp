#include "push_gateway/apns_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <deque>

#include "common/base/bytes.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "push_gateway/handle.h"

namespace pssp::push_gateway {
namespace {

// Constants, so that Apple and the lock screen learn nothing about the message.
constexpr const char* kAlertBody =
    R"({"aps":{"alert":{"body":"You have new messages"},"sound":"default","mutable-content":1}})";
constexpr const char* kBackgroundBody = R"({"aps":{"content-available":1}})";

constexpr size_t kMaxReplyBytes = 4 * kKiB;
// libcurl cannot send a PING on an idle multiplexed connection, so one that has idled this long is replaced.
constexpr long kMaxIdleSeconds = 3600;

size_t collect_reply(char* data, size_t size, size_t count, void* body) {
  auto& text = *static_cast<std::string*>(body);
  text.append(data, std::min(size * count, kMaxReplyBytes - text.size()));
  return size * count;
}

long milliseconds_until(Instant deadline) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(deadline - Clock::now()).count();
}

}  // namespace

void initialize_apns_transport() {
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
      (curl_version_info(CURLVERSION_NOW)->features & CURL_VERSION_HTTP2) == 0) {
    throw Failure("APNs needs a libcurl that was built with HTTP/2");
  }
}

// Owns the connection.
struct ApnsClient::Multiplexer {
  Multiplexer() {
    if (!handle) throw Failure("libcurl cannot start");
    curl_multi_setopt(handle.get(), CURLMOPT_MAX_HOST_CONNECTIONS, 1L);
  }

  Handle<CURLM, curl_multi_cleanup> handle{curl_multi_init()};
};

// One notification, which may be sent twice.
class ApnsClient::Transfer {
 public:
  explicit Transfer(const Notification& notification) : notification_(notification) {}

  void start(CURLM* multiplexer, const ApnsSettings& settings, std::string jwt, long timeout_ms,
             bool is_alone) {
    jwt_ = std::move(jwt);
    needs_connection_ = false;
    reply_ = {};
    const bool is_alert = settings.push_type == PushType::alert;
    set_headers({"authorization: bearer " + jwt_, "apns-topic: " + settings.topic,
                 "apns-id: " + notification_.id,
                 concat("apns-expiration: ", notification_.expires_unix_seconds),
                 is_alert ? "apns-push-type: alert" : "apns-push-type: background",
                 is_alert ? "apns-priority: 10" : "apns-priority: 5", "content-type: application/json"});
    easy_.reset(curl_easy_init());
    CURL* easy = easy_.get();
    if (easy == nullptr) throw Failure("libcurl cannot start a request");
    curl_easy_setopt(easy, CURLOPT_URL,
                     concat(settings.url, "/3/device/", to_hex(notification_.device_token)).c_str());
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_2TLS);
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, CURL_SSLVERSION_TLSv1_2);
    if (!settings.ca_file.empty()) {
      curl_easy_setopt(easy, CURLOPT_CAINFO, settings.ca_file.c_str());
      curl_easy_setopt(easy, CURLOPT_CAPATH, nullptr);
    }
    curl_easy_setopt(easy, CURLOPT_PROXY, "");  // The configuration alone says where tokens go.
    curl_easy_setopt(easy, CURLOPT_PIPEWAIT, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, kMaxIdleSeconds);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, timeout_ms);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, is_alert ? kAlertBody : kBackgroundBody);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, collect_reply);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &reply_.body);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, this);
    if (!is_alone) {
      curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, refuse_new_connection);
      curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, this);
    }
    curl_multi_add_handle(multiplexer, easy);
  }

  void record(CURLcode result) {
    if (result != CURLE_OK) return;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    reply_.retry_after_seconds = std::max<curl_off_t>(retry_after, 0);
  }

  void finish(CURLM* multiplexer) {
    curl_multi_remove_handle(multiplexer, easy_.get());
    easy_.reset();
    verdict_ = classify(reply_);
  }

  bool was_answered() const { return reply_.status != 0; }
  // Whether it was held back because the connection had ended.
  bool needs_connection() const { return needs_connection_; }
  const std::string& jwt() const { return jwt_; }
  const ApnsVerdict& verdict() const { return verdict_; }

 private:
  // libcurl replaces a connection that has ended by itself, and would start a whole batch on the new one.
  static int refuse_new_connection(void* transfer, curl_socket_t /*socket*/, curlsocktype /*purpose*/) {
    static_cast<Transfer*>(transfer)->needs_connection_ = true;
    return CURL_SOCKOPT_ERROR;
  }

  void set_headers(std::initializer_list<std::string> lines) {
    headers_.reset();
    for (const std::string& line : lines) headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  const Notification& notification_;
  std::string jwt_;
  Handle<curl_slist, curl_slist_free_all> headers_;
  Handle<CURL, curl_easy_cleanup> easy_;
  bool needs_connection_ = false;
  ApnsReply reply_;
  ApnsVerdict verdict_ = classify({});
};

ApnsClient::ApnsClient(const ApnsSettings& settings, ProviderToken& provider_token)
    : settings_(settings), provider_token_(provider_token) {}

ApnsClient::~ApnsClient() = default;

std::vector<ApnsVerdict> ApnsClient::send(const std::vector<Notification>& notifications, Instant deadline) {
  deadline = std::min(deadline, Clock::now() + settings_.timeout);
  std::deque<Transfer> transfers(notifications.begin(), notifications.end());
  std::vector<Transfer*> round;
  round.reserve(transfers.size());
  for (Transfer& transfer : transfers) round.push_back(&transfer);
  send_round(round, deadline);

  // Once more for what an old JWT or a closing connection (GOAWAY) spoilt. APNs may have taken one that it
  // did not answer, but a second wake is harmless.
  std::erase_if(round, [&](const Transfer* transfer) {
    const bool has_old_jwt = transfer->verdict().kind == ApnsClass::expired_provider_token;
    return has_old_jwt ? !provider_token_.renew(transfer->jwt(), Now::read()) : transfer->was_answered();
  });
  send_round(round, deadline);

  std::vector<ApnsVerdict> verdicts;
  verdicts.reserve(transfers.size());
  for (const Transfer& transfer : transfers) verdicts.push_back(transfer.verdict());
  return verdicts;
}

void ApnsClient::send_round(std::vector<Transfer*> waiting, Instant deadline) {
  // APNs allows one stream until it has accepted a JWT, and libcurl assumes a hundred until it hears
  // otherwise. So only a transfer that goes alone may open a connection.
  while (!waiting.empty() && milliseconds_until(deadline) > 0) {
    if (is_authenticated_) {
      perform(waiting, deadline);
      std::erase_if(waiting, [](const Transfer* transfer) { return !transfer->needs_connection(); });
    } else {
      perform(std::span(waiting).first(1), deadline);
      if (!waiting.front()->was_answered()) return;
      waiting.erase(waiting.begin());
    }
  }
}

void ApnsClient::perform(std::span<Transfer*> transfers, Instant deadline) {
  const long timeout_ms = milliseconds_until(deadline);
  if (transfers.empty() || timeout_ms <= 0) return;
  if (!multiplexer_) multiplexer_ = std::make_unique<Multiplexer>();
  CURLM* multiplexer = multiplexer_->handle.get();
  const std::string jwt = provider_token_.current(Now::read());
  for (Transfer* transfer : transfers) {
    transfer->start(multiplexer, settings_, jwt, timeout_ms, /*is_alone=*/transfers.size() == 1);
  }

  int count = 0;
  while (curl_multi_perform(multiplexer, &count) == CURLM_OK && count > 0 && Clock::now() < deadline) {
    curl_multi_poll(multiplexer, nullptr, 0, 100, nullptr);
  }
  while (const CURLMsg* message = curl_multi_info_read(multiplexer, &count)) {
    char* owner = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
    Transfer& transfer = *reinterpret_cast<Transfer*>(owner);
    transfer.record(message->data.result);
    if (message->data.result == CURLE_OK || transfer.needs_connection()) continue;
    transport_log_.write(Clock::now(), log::Level::warning, "no reply from APNs",
                         {{"url", settings_.url}, {"error", curl_easy_strerror(message->data.result)}});
  }

  bool must_reconnect = false;
  is_authenticated_ = true;
  for (Transfer* transfer : transfers) {
    transfer->finish(multiplexer);
    const ApnsVerdict& verdict = transfer->verdict();
    must_reconnect |= !transfer->was_answered() || verdict.reason == "UnrelatedKeyIdInToken";
    is_authenticated_ &= !must_reconnect && verdict.kind != ApnsClass::configuration_fault &&
                         verdict.kind != ApnsClass::expired_provider_token;
  }
  if (must_reconnect) multiplexer_.reset();
}

}  // namespace pssp::push_gateway
