subdir('load')
