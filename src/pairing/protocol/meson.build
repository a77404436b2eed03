pairing_deps = [crypto_dep, secp256k1_dep]
pairing_lib = static_library(
  'pairing',
  files(
    'derivation.cpp',
    'event.cpp',
    'invitation.cpp',
    'keys.cpp',
    'message.cpp',
    'nip44.cpp',
    'relay_link.cpp',
    'secret_json.cpp',
    'secret_text.cpp',
    'session.cpp',
  ),
  dependencies: pairing_deps,
)
pairing_dep = declare_dependency(link_with: pairing_lib, dependencies: pairing_deps)
