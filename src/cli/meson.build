source_digest = custom_target('source_digest', output: 'source_digest.h', depfile: 'source_digest.d',
  command: [files('source_digest.sh'), meson.project_source_root(), '@OUTPUT@', '@DEPFILE@'])

cli_sources = [files('config_file.c', 'device.c', 'fingerprint.c', 'flags.c', 'main.c', 'locate.c', 'options.c', 'pull.c', 'serve.c', 'session.c',
  'shutdown.c',
  'vllm_flags.c'), source_digest]
cli_needs = [server, engine, hub, cpu_backend, libdl, yaml]
options_sources = files('config_file.c', 'flags.c', 'options.c', 'vllm_flags.c') # for the fuzzer
