# A library of its own, so that a unity build does not compile Beast again with every other change.
push_gateway_http_lib = static_library('push_gateway_http', files('http_server.cpp'), dependencies: crypto_dep)

push_gateway_deps = [
  client_dep,
  crypto_dep,
  toml_dep,
  wire_dep,
  cbor_dep,
  curl_dep,
  libpq_dep,
]
push_gateway_lib = static_library(
  'push_gateway',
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
  dependencies: push_gateway_deps,
)
push_gateway_dep = declare_dependency(link_with: [push_gateway_lib, push_gateway_http_lib], dependencies: push_gateway_deps)
push_gateway_main = files('main.cpp')
