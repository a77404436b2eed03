shared_module('sync_faults', 'sync_faults.cpp')
