# The tests that know only the seam. Another back end runs them by linking its own list of targets.
forward_support = declare_dependency(
  link_with: static_library('forward_support', 'adapters.c', 'interpreter.c', 'programs.c', 'random_quantized.c', 'rig.c',
    dependencies: [test_support, model, cpu_runtime]),
  dependencies: [test_support, model, cpu_runtime],
)
forward_tests = {'ops': files('ops_test.c'), 'invariance': files('invariance_test.c'),
  'layers': files('layers_test.c'), 'adapters': files('adapters_test.c')}

dot_twins = []
foreach name, args : cpu_variants
  if name in ['c', 'avx512']
    dot_twins += static_library('dot_twin_' + name, cpu_dot_sources,
      c_args: args + ['-DBFLOAT16_CACHE', '-DBFLOAT16_DOT', '-UVARIANT_NAME', '-DVARIANT_NAME=twin_' + name], dependencies: cpu_runtime)
  endif
endforeach

foreach name, source : forward_tests + {'lossless': files('lossless_test.c'), 'int8_cache': files('int8_cache_test.c')}
  test('cpu_' + name,
    executable('cpu_' + name + '_test', source, 'cpu_targets.c',
      c_args: tuning_args, link_with: dot_twins, dependencies: [forward_support, cpu_backend]),
    suite: name == 'invariance' ? 'threaded' : [], timeout: 300)
endforeach

test('program', executable('program_test', 'program_test.c', dependencies: forward_support))
test('cpu_int8', executable('cpu_int8_test', 'int8_test.c', dependencies: [forward_support, cpu_backend]), timeout: 300)
test('cpu_quantized', executable('cpu_quantized_test', 'quantized_test.c', dependencies: [forward_support, cpu_backend]),
  timeout: 300)

vec_probes = []
foreach name, args : cpu_variants
  vec_probes += static_library('vec_probe_' + name, 'vec_probe.c', c_args: args, dependencies: base)
endforeach
test('cpu_vec', executable('cpu_vec_test', 'vec_test.c', link_with: vec_probes, dependencies: [test_support, cpu_runtime]))

foreach name : ['math', 'open', 'pool']
  test('cpu_' + name, executable('cpu_' + name + '_test', name + '_test.c', dependencies: [forward_support, cpu_backend]),
    suite: name == 'pool' ? 'threaded' : [], timeout: 120)
endforeach

executable('print_logits', 'print_logits.c', dependencies: [forward_support, cpu_backend], build_by_default: false)
write_logits = files('../../../bench/write_logits.c')
executable('write_logits', write_logits, c_args: '-DOPEN_BACKEND=cpu_backend_open', dependencies: [model, cpu_backend])
executable('step_time', meson.project_source_root() / 'bench/step_time.c',
  dependencies: [forward_support, cpu_backend], build_by_default: false)
