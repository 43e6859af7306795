source_digest = custom_target('source_digest', output: 'source_digest.h', depfile: 'source_digest.d',
  command: [files('source_digest.sh'), meson.project_source_root(), '@OUTPUT@', '@DEPFILE@'])

cli_sources = [files('device.c', 'fingerprint.c', 'main.c', 'locate.c', 'options.c', 'pull.c', 'serve.c', 'session.c',
  'shutdown.c'), source_digest]
cli_needs = [server, engine, hub, cpu_backend, libdl]
