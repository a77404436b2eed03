auth_deps = [wire_dep, argon2_dep]
auth_lib = static_library('auth', files('packed_principal.cpp', 'password.cpp', 'principal.cpp'), dependencies: auth_deps)
auth_dep = declare_dependency(link_with: auth_lib, dependencies: auth_deps)
