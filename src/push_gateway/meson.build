# A library of its own, so that a unity build does not compile Beast again with every other change.
gateway_http_lib = static_library('gateway_http', files('http_server.cpp'), dependencies: crypto_dep)

gateway_deps = [
  client_dep,
  crypto_dep,
  toml_dep,
  wire_dep,
  cbor_dep,
  curl_dep,
  libpq_dep,
]
gateway_lib = static_library(
  'gateway',
  files(
    'admission.cpp',
    'api.cpp',
    'api_request.cpp',
    'apns_client.cpp',
    'apns_verdict.cpp',
    'app_attest.cpp',
    'broker_link.cpp',
    'cbor_document.cpp',
    'keyring.cpp',
    'metrics.cpp',
    'migrations.cpp',
    'p256.cpp',
    'postgres.cpp',
    'provider_token.cpp',
    'quota.cpp',
    'registry.cpp',
    'sealed.cpp',
    'settings.cpp',
    'upkeep.cpp',
    'worker.cpp',
  ),
  dependencies: gateway_deps,
)
gateway_dep = declare_dependency(link_with: [gateway_lib, gateway_http_lib], dependencies: gateway_deps)
gateway_main = files('main.cpp')
