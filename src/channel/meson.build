channel_lib = static_library('channel', files('doorbell.cpp'), dependencies: auth_dep)
channel_dep = declare_dependency(link_with: channel_lib, dependencies: auth_dep)
