# NAME_fuzz.cpp and what it needs. NAME.seeds, if there is one, has a first input on each line.
fuzz_targets = {
  'filters': management_dep,
  'frames': wire_dep,
  'handshake': crypto_dep,
  'mqtt_packets': mqtt_dep,
  'mqtt_session': declare_dependency(dependencies: network_dep, include_directories: test_includes),
  'mqtt_websocket': mqtt_websocket_dep,
  'records': crypto_dep,
  'requests': management_dep,
  'session': declare_dependency(dependencies: network_dep, include_directories: test_includes),
}
if get_option('services')
  fuzz_targets += {'pairing_frames': pairing_relay_dep, 'pairing_messages': parcel_dep, 'pairing_uri': pairing_dep}
endif

foreach name, needs : fuzz_targets
  target = name + '_fuzz'
  if get_option('fuzz')
    executable(target, target + '.cpp', dependencies: needs, link_args: '-fsanitize=fuzzer')
  else
    # Never built, but the linter finds its flags here.
    static_library(target, target + '.cpp', dependencies: needs, build_by_default: false)
  endif
endforeach
