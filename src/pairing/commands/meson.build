# Apart, so that its tests and fuzz target need neither Boost nor the client.
parcel_deps = [pairing_dep, profile_dep]
parcel_lib = static_library('parcel', files('parcel.cpp'), dependencies: parcel_deps)
parcel_dep = declare_dependency(link_with: parcel_lib, dependencies: parcel_deps)

paircli_deps = [parcel_dep, websocket_dep, client_dep, qrencode_dep, png_dep]
paircli_lib = static_library(
  'paircli',
  files('commands.cpp', 'exchange.cpp', 'qr_code.cpp', 'relays.cpp', 'terminal.cpp'),
  dependencies: paircli_deps,
)
paircli_dep = declare_dependency(link_with: paircli_lib, dependencies: paircli_deps)
