executable('hot-path-benchmarks', 'hot_path.cpp', dependencies: [messages_dep, crypto_dep, routing_dep, benchmark_dep])
