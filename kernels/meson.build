program = declare_dependency(
  link_with: static_library('program', 'program.c', 'program_check.c', 'program_text.c', 'quantized.c',
    dependencies: [base, xxhash]),
  dependencies: [base, xxhash],
)

subdir('cpu')
subdir('cuda')
