# Apart from the rest, which needs SQLite, because the gateway uses them too.
push_identifiers_lib = static_library('push_identifiers', files('identifiers.cpp'), dependencies: crypto_dep)
push_identifiers_dep = declare_dependency(link_with: push_identifiers_lib, dependencies: crypto_dep)
