console_lib = static_library('console', files('console.cpp', 'table.cpp'), dependencies: base_dep)
console_dep = declare_dependency(link_with: console_lib, dependencies: base_dep)
