messages_deps = [auth_dep, crypto_dep, io_dep]
messages_lib = static_library('messages', files('core_links.cpp'), dependencies: messages_deps)
messages_dep = declare_dependency(link_with: messages_lib, dependencies: messages_deps)
