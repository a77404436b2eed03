executable('store-benchmarks', 'store_benchmarks.cpp', include_directories: include_directories('../../tests'), dependencies: [store_dep, benchmark_dep])
