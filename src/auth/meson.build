auth_lib = static_library('auth', files('principal.cpp'), dependencies: wire_dep)
auth_dep = declare_dependency(link_with: auth_lib, dependencies: wire_dep)
