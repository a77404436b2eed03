management_lib = static_library('management', files('allow_list.cpp', 'operations.cpp'), dependencies: auth_dep)
management_dep = declare_dependency(link_with: management_lib, dependencies: auth_dep)
