source_digest = custom_target('source_digest', output: 'source_digest.h', depfile: 'source_digest.d',
  command: [files('source_digest.sh'), meson.project_source_root(), '@OUTPUT@', '@DEPFILE@'])

# The fuzzers build these apart.
options_sources = files('config_file.c', 'flags.c', 'options.c', 'vllm_flags.c')
record_sources = files('batch/item.c', 'batch/lines.c', 'batch/record.c', 'batch/results.c')
reply_sources = files('terminal/reply.c', 'terminal/screen.c')

cli_sources = [options_sources, record_sources, reply_sources, source_digest, files(
  'batch.c', 'device.c', 'draft.c', 'fingerprint.c', 'inspect.c', 'locate.c', 'main.c', 'pull.c', 'serve.c',
  'session.c', 'shutdown.c', 'talk.c',
  'batch/pipeline.c', 'batch/progress.c', 'batch/run.c',
  'terminal/dialogue.c', 'terminal/endpoint.c', 'terminal/keyboard.c')]
cli_needs = [server, engine, hub, cpu_backend, libdl, yaml, libedit]
if systemd.found()
  cli_needs += declare_dependency(compile_args: '-DHAVE_SYSTEMD', dependencies: systemd)
endif
