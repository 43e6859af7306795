base_needs = [threads, libm, jansson]
base = declare_dependency(
  link_with: static_library('base', 'arena.c', 'buffer.c', 'error.c', 'file.c', 'histogram.c', 'host.c',
    'json_input.c', 'log.c', 'log_queue.c', include_directories: includes, dependencies: [base_needs, utf8proc]),
  include_directories: includes,
  dependencies: base_needs,
)
