pairing_relay_lib = static_library('pairing_relay', files('relay.cpp'), dependencies: pairing_dep)
pairing_relay_dep = declare_dependency(link_with: pairing_relay_lib, dependencies: pairing_dep)
pairing_relay_program_sources = files('main.cpp', 'server.cpp')
