#include "common/crypto/transport.h"

#include <doctest/doctest.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "unit/support/files.h"

namespace pssp::crypto {
namespace {

struct TransportPair {
  Transport client;
  Transport broker;
};

TransportPair record_pair() {
  const Key up = random_key();
  const Key down = random_key();
  return {Transport::records(up, down), Transport::records(down, up)};
}

// Writes a self-signed certificate for broker.test and 127.0.0.1, followed by its key.
std::string write_certificate(const std::string& path) {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  X509_set_version(certificate.get(), X509_VERSION_3);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -60);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_NAME* name = X509_get_subject_name(certificate.get());
  X509_NAME_add_entry_by_txt(name, "O", MBSTRING_ASC, as_unsigned("test"), -1, -1, 0);
  X509_set_issuer_name(certificate.get(), name);
  X509_set_pubkey(certificate.get(), key.get());
  X509_EXTENSION* names =
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "DNS:broker.test,IP:127.0.0.1");
  X509_add_ext(certificate.get(), names, -1);
  X509_EXTENSION_free(names);
  REQUIRE(X509_sign(certificate.get(), key.get(), nullptr) > 0);
  const Owned<BIO> file(BIO_new_file(path.c_str(), "w"));
  PEM_write_bio_X509(file.get(), certificate.get());
  PEM_write_bio_PrivateKey(file.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  return path;
}

template <typename Stream>
void pass(Stream& sender, Stream& receiver, std::string_view plaintext) {
  ByteBuffer sent;
  ByteBuffer opened;
  sender.seal(plaintext, sent);
  receiver.open(sent.view(), opened);
  CHECK((opened.view() == plaintext));
}

template <typename Stream>
void shake_hands(Stream& client, Stream& broker) {
  while (client.has_output() || broker.has_output()) {
    client.has_output() ? pass(client, broker, {}) : pass(broker, client, {});
  }
}

TransportPair tls_pair(const std::string& server_pem, const std::string& ca_pem, const std::string& name) {
  TransportPair pair{Transport::tls_client(TlsContext::client(ca_pem), name),
                     Transport::tls_server(TlsContext::server(server_pem, server_pem))};
  shake_hands(pair.client, pair.broker);
  return pair;
}

void check_stream(Transport& sender, Transport& receiver) {
  const std::string message = random_bytes(2 * kMaxRecordPlaintextBytes + 100);
  for (const size_t step : {1, 3, 4099, 1'000'000}) {
    const std::string_view expected = std::string_view(message).substr(0, step * 300);
    ByteBuffer sealed;
    ByteBuffer opened;
    sender.seal(expected.substr(0, 1), sealed);
    sender.shrink();
    sender.seal(expected.substr(1), sealed);
    for (size_t at = 0; at < sealed.size(); at += step) {
      Transport moved = std::move(receiver);
      REQUIRE(moved.open(sealed.view().substr(at, step), opened));
      moved.shrink();
      receiver = std::move(moved);
    }
    CHECK((opened.view() == expected));
  }
}

TEST_CASE("a record that is cut off keeps only its own bytes once the stream has shrunk") {
  RecordStream sender(Key{1}, Key{2});
  RecordStream receiver(Key{2}, Key{1});
  const std::string text(50'000, 'x');
  ByteBuffer sealed;
  sender.seal(text, sealed);
  ByteBuffer opened;
  CHECK(receiver.open(sealed.view().substr(0, 1000), opened));
  CHECK(receiver.open(sealed.view().substr(1000, 1000), opened));
  CHECK(receiver.can_shrink());
  receiver.shrink();
  CHECK(!receiver.can_shrink());
  CHECK(receiver.open(sealed.view().substr(2000), opened));
  CHECK(opened.view() == text);
}

TEST_CASE("a stream survives any cut, a move and shrinking") {
  const test::TemporaryDirectory directory;
  const std::string pem = write_certificate(directory.file("pem"));
  for (TransportPair& pair : std::array{TransportPair{}, record_pair(), tls_pair(pem, pem, "broker.test")}) {
    check_stream(pair.client, pair.broker);
    check_stream(pair.broker, pair.client);
  }
}

TEST_CASE("only a busy stream keeps its ciphers, and it may be moved with them") {
  TransportPair pair = record_pair();
  const auto exchange = [&] {
    ByteBuffer sealed;
    ByteBuffer opened;
    pair.client.seal("ping", sealed);
    REQUIRE(pair.broker.open(sealed.view(), opened));
    CHECK(opened.view() == "ping");
  };
  for (int rest = 0; rest < 2; ++rest) {
    exchange();
    CHECK(!pair.client.can_shrink());
    CHECK(!pair.broker.can_shrink());
    for (int record = 0; record < 20; ++record) exchange();
    CHECK(pair.client.can_shrink());
    CHECK(pair.broker.can_shrink());
    pair = TransportPair(std::move(pair));
    exchange();
    pair.client.shrink();
    pair.broker.shrink();
  }
}

TEST_CASE("an altered record yields nothing and ends the stream") {
  for (size_t at = kRecordLengthBytes; at < kRecordLengthBytes + 3 + kRecordTagBytes; ++at) {
    TransportPair pair = record_pair();
    ByteBuffer sealed;
    ByteBuffer opened;
    pair.client.seal("good", sealed);
    const size_t start = sealed.size();
    pair.client.seal("bad", sealed);
    sealed.data()[start + at] ^= 1;
    CHECK(!pair.broker.open(sealed.view(), opened));
    sealed.clear();
    pair.client.seal("later", sealed);
    CHECK(!pair.broker.open(sealed.view(), opened));
    CHECK(opened.view() == "good");
  }
}

TEST_CASE("a replayed record and an impossible length are refused") {
  TransportPair pair = record_pair();
  ByteBuffer sealed;
  ByteBuffer opened;
  pair.client.seal("once", sealed);
  CHECK(pair.broker.open(sealed.view(), opened));
  CHECK(!pair.broker.open(sealed.view(), opened));
  for (const uint32_t length : {0U, 16U, 65553U, UINT32_MAX}) {
    ByteBuffer header;
    header.append_be(length);
    CHECK(!record_pair().broker.open(header.view(), opened));
  }
  CHECK(opened.view() == "once");
}

TEST_CASE("TLS checks the chain and the name") {
  const test::TemporaryDirectory directory;
  const std::string pem = write_certificate(directory.file("pem"));
  const std::string other = write_certificate(directory.file("other"));
  CHECK(tls_pair(pem, pem, "127.0.0.1").client.established());
  for (const TransportPair& pair : std::array{tls_pair(pem, other, "broker.test"),
                                              tls_pair(pem, pem, "other.test"), tls_pair(pem, pem, "::1")}) {
    CHECK(pair.client.certificate_rejected());
    CHECK(!pair.client.established());
    CHECK(!pair.broker.established());
  }
  CHECK_THROWS_WITH(tls_pair(pem, pem, ""), doctest::Contains("server name"));
  CHECK_THROWS_WITH(TlsContext::server(pem, other), doctest::Contains("mismatch"));
  CHECK_THROWS_WITH(TlsContext::client(directory.file("none")), doctest::Contains("No such file"));
}

TEST_CASE("a ClientHello that announces too much is refused, however it is cut") {
  using namespace std::string_view_literals;
  const test::TemporaryDirectory directory;
  const std::string pem = write_certificate(directory.file("pem"));
  const TlsContext context = TlsContext::server(pem, pem);
  for (const std::string_view start : {"\x16\3\1\0\4\1\0\x40"sv, "\x16\3\1\0\3\1\0\x40\x16\3\1\0\1"sv}) {
    for (const char last : {'\0', '\1'}) {
      TlsStream server(context);
      ByteBuffer opened;
      for (const char byte : start) REQUIRE(server.open({&byte, 1}, opened));
      server.open({&last, 1}, opened);
      CHECK(server.error() == (last == 0 ? "" : "a ClientHello may have 16384 bytes"));
    }
  }
}

TEST_CASE("a TLS client refuses another service that has the broker's certificate") {
  const test::TemporaryDirectory directory;
  const std::string pem = write_certificate(directory.file("pem"));
  const TlsContext without_alpn = TlsContext::server(pem, pem);
  SSL_CTX_set_alpn_select_cb(without_alpn.get(), nullptr, nullptr);
  TlsStream client(TlsContext::client(pem), "broker.test");
  TlsStream other(without_alpn);
  shake_hands(client, other);
  CHECK(!client.established());
  CHECK(client.error() == "the peer does not offer the protocol pssp/1");
}

TEST_CASE("both TLS keys change once enough has passed in either direction") {
  const test::TemporaryDirectory directory;
  const std::string pem = write_certificate(directory.file("pem"));
  const TlsContext context = TlsContext::client(pem);
  std::array<int, 2> updates{};  // Received and sent by the client.
  SSL_CTX_set_msg_callback_arg(context.get(), &updates);
  SSL_CTX_set_msg_callback(
      context.get(), [](int sent, int, int type, const void* message, size_t, SSL*, void* counts) {
        if (type == SSL3_RT_HANDSHAKE && *static_cast<const uint8_t*>(message) == SSL3_MT_KEY_UPDATE) {
          ++static_cast<std::array<int, 2>*>(counts)->at(sent);
        }
      });
  const std::string enough(16 * kKiB, 'x');
  TlsStream client(context, "broker.test");
  TlsStream broker(TlsContext::server(pem, pem), enough.size());
  shake_hands(client, broker);
  const auto check_after_round_trip = [&](int expected) {
    pass(broker, client, "down");
    pass(client, broker, "up");
    CHECK(updates == std::array{expected, expected});
  };
  check_after_round_trip(0);
  pass(client, broker, enough);
  check_after_round_trip(1);
  check_after_round_trip(1);
  pass(broker, client, enough);
  check_after_round_trip(2);
}

TEST_CASE("what came before a TLS close is delivered") {
  const test::TemporaryDirectory directory;
  const std::string pem = write_certificate(directory.file("pem"));
  TransportPair pair = tls_pair(pem, pem, "broker.test");
  ByteBuffer sealed;
  ByteBuffer opened;
  pair.client.seal("last", sealed);
  pair.client.close(sealed);
  CHECK(!pair.broker.open(sealed.view(), opened));
  CHECK(pair.broker.closed_by_peer());
  CHECK(opened.view() == "last");
}

}  // namespace
}  // namespace pssp::crypto
