# The program's own objects, linked so that their allocations pass through failing_allocator.c.
wrapped = ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'mmap64', 'json_loadb', 'json_loads', 'json_dumps',
  'arena_alloc', 'arena_copy', 'arena_adopt', 'arena_adopt_counted', 'grammar_compiler_create',
  'buffer_reserve', 'buffer_append', 'buffer_append_byte', 'buffer_append_text', 'buffer_printf']
executable('tombola-failing', 'failing_allocator.c', objects: tombola.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped), dependencies: cli_needs)
