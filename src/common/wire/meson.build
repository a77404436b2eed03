wire_lib = static_library('wire', files('error.cpp', 'frame.cpp', 'requests.cpp', 'topic.cpp'), dependencies: base_dep)
wire_dep = declare_dependency(link_with: wire_lib, dependencies: base_dep)
