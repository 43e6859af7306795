is_tuned = get_option('b_sanitize') == 'none' and get_option('optimization') not in ['0', 'g', '1', 's']
tuning_args = is_tuned ? [] : ['-DUNTUNED_BUILD']

# Name to compiler arguments, for sources that include simd/vec.h and are compiled once for each instruction set.
# `c` is never tuned: where it is needed, FMAs in software take the time, and inlining it takes a minute to compile.
cpu_variants = {'c': ['-DUNTUNED_BUILD', '-DVARIANT_NAME=c']}
if host_machine.cpu_family() == 'x86_64'
  avx2_args = tuning_args + ['-mavx2', '-mf16c', '-mfma', '-mbmi', '-mbmi2']
  avx512_args = avx2_args + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-DSIMD_AVX512']
  cpu_variants += {
    'avx2': avx2_args + ['-DSIMD_AVX2', '-DVARIANT_NAME=avx2'],
    'avx512': avx512_args + ['-DVARIANT_NAME=avx512'],
  }
  int8_only_variants = {'avx512vnni': avx512_args + ['-mavx512vnni']}
elif host_machine.cpu_family() == 'aarch64'
  neon_args = tuning_args + ['-DSIMD_NEON']
  cpu_variants += {'neon': neon_args + ['-DVARIANT_NAME=neon']}
  int8_only_variants = {'neondot': neon_args + ['-march=armv8.2-a+dotprod']}
else
  int8_only_variants = {}
endif

cpu_runtime = declare_dependency(
  link_with: static_library('cpu_runtime', 'runtime/instruction_set.c', 'runtime/memory.c', 'runtime/pool.c', dependencies: base),
  dependencies: base,
)

subdir('sampler')

cpu_dot_sources = files('attend.c', 'product_dot.c')
cpu_kernels = []
foreach name, args : cpu_variants
  cpu_kernels += static_library('cpu_' + name,
    'attend.c', 'conv.c', 'lossless_chunks.c', 'low_rank.c', 'matmul.c', 'norm.c', 'pack.c', 'pointwise.c', 'product_fma.c', 'route.c',
    'scan.c', 'store_kv.c', 'pack_strips.c', 'product_decoded.c',
    c_args: args, dependencies: cpu_runtime)
  cpu_kernels += static_library('cpu_bfloat16_' + name, 'attend.c', 'product_rounded.c',
    c_args: args + ['-DBFLOAT16_CACHE'], dependencies: cpu_runtime)
endforeach
foreach name, args : cpu_variants + int8_only_variants
  cpu_kernels += static_library('cpu_int8_' + name, 'product_codes.c', 'product_int8.c',
    c_args: args + ['-UVARIANT_NAME', '-DVARIANT_NAME=' + name], dependencies: cpu_runtime)
endforeach
if 'avx512' in cpu_variants
  cpu_kernels += static_library('cpu_avx512bf16', cpu_dot_sources,
    c_args: avx512_args + ['-mavx512bf16', '-DBFLOAT16_CACHE', '-DBFLOAT16_DOT', '-DVARIANT_NAME=avx512bf16'], dependencies: cpu_runtime)
endif

cpu_backend = declare_dependency(
  link_with: static_library('cpu_backend', 'adapter.c', 'backend.c', 'compile.c', 'gather.c', 'linear.c', 'strips.c',
    link_with: cpu_kernels, dependencies: [cpu_runtime, cpu_sampler, program]),
  dependencies: [cpu_runtime, cpu_sampler, program],
)
