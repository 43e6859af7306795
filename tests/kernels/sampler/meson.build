# Any back end's test can link this, and pass its own opener to the calls in suite.h.
sampler_suite_needs = [test_support, cpu_backend, jansson, libm, threads]
sampler_suite = declare_dependency(
  link_with: static_library(
    'sampler_suite', 'agreement.c', 'correctness.c', 'generate.c', 'reference.c', 'rig.c', 'trial_json.c',
    c_args: '-DSAMPLER_VECTORS="@0@"'.format(meson.current_source_dir() / 'vectors.json'),
    dependencies: sampler_suite_needs,
  ),
  dependencies: sampler_suite_needs,
)

test('sample_math', executable('test_sample_math', 'test_sample_math.c', dependencies: [test_support, libm]))

test_cpu_sampler = executable('test_cpu_sampler', 'test_cpu_sampler.c', dependencies: sampler_suite)
test('cpu_sampler', test_cpu_sampler, timeout: 300)
test('cpu_sampler_threads', test_cpu_sampler, args: 'threads', suite: 'threaded', timeout: 300)

executable('sampler_probe', 'probe.c', dependencies: sampler_suite)
executable('print_draws', 'print_draws.c', dependencies: sampler_suite, build_by_default: false)
