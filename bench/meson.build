subdir('load')
if get_option('benchmarks')
  subdir('micro')
  subdir('store')
endif
