cli_sources = files('device.c', 'main.c', 'options.c', 'pull.c', 'serve.c', 'shutdown.c')
cli_needs = [server, engine, hub, cpu_backend, libdl]
