# What `meson install` and the package hold, besides the programs and the client library.
installed_programs = ['pssp-broker', 'pssp', 'pssp-bench']
service_units = ['pssp-pair-relay.service', 'pssp-push-gateway.service']
if get_option('services')
  installed_programs += ['pssp-pair-relay', 'pssp-push-gateway']
endif

install_subdir(
  'systemd',
  install_dir: 'lib/systemd/system',
  strip_directory: true,
  exclude_files: get_option('services') ? [] : service_units,
)
install_data('sysusers.conf', rename: 'pssp.conf', install_dir: 'lib/sysusers.d')

foreach name : installed_programs
  install_data('completion.bash', rename: name, install_dir: get_option('datadir') / 'bash-completion/completions')
endforeach

doc_directory = get_option('datadir') / 'doc/pssp'
install_subdir(meson.project_source_root() / 'docs', install_dir: doc_directory, strip_directory: true)
install_subdir(
  meson.current_source_dir(),
  install_dir: doc_directory / 'examples',
  strip_directory: true,
  exclude_directories: ['container', 'debian', 'man', 'systemd'],
  exclude_files: ['meson.build', 'completion.bash', 'sysusers.conf', 'write-man-pages'],
)

if meson.can_run_host_binaries()
  meson.add_install_script(
    find_program('write-man-pages'),
    get_option('bindir'),
    get_option('mandir'),
    meson.project_version(),
    installed_programs,
  )
endif
