# On its own, so that pssp-broker can write profiles without linking the client.
cpp.has_header('toml.hpp', required: true)
profile_lib = static_library('profile', files('errors.cpp', 'profile.cpp'), dependencies: [wire_dep, crypto_dep])
profile_dep = declare_dependency(link_with: profile_lib, dependencies: [wire_dep, crypto_dep])
