pairrelay_lib = static_library('pairrelay', files('relay.cpp'), dependencies: pairing_dep)
pairrelay_dep = declare_dependency(link_with: pairrelay_lib, dependencies: pairing_dep)
pairrelay_program_sources = files('main.cpp', 'server.cpp')
