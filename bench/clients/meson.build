executable('client-rate', 'rate.cpp', dependencies: client_dep)
