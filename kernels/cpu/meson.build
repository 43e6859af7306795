# Name to compiler arguments, for sources that include simd/vec.h and are compiled once for each instruction set.
cpu_variants = {'c': ['-DVARIANT_NAME=c']}
if host_machine.cpu_family() == 'x86_64'
  avx2_args = ['-mavx2', '-mfma', '-mbmi', '-mbmi2']
  avx512_args = avx2_args + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-DSIMD_AVX512']
  cpu_variants += {
    'avx2': avx2_args + ['-DSIMD_AVX2', '-DVARIANT_NAME=avx2'],
    'avx512': avx512_args + ['-DVARIANT_NAME=avx512'],
  }
endif

cpu_runtime = declare_dependency(
  link_with: static_library('cpu_runtime', 'instruction_set.c', 'pool.c', dependencies: base),
  dependencies: base,
)

cpu_backend_needs = [cpu_runtime]
if import('fs').exists('sampler/meson.build')
  subdir('sampler')
  cpu_backend_needs += cpu_sampler
endif

cpu_backend = declare_dependency(dependencies: cpu_backend_needs)
