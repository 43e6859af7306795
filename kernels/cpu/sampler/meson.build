# The tile loops rely on the vectoriser, in every build type. Nothing reads floating-point exception flags, and saying
# so lets it turn branches into selects without changing a result.
sampler_variants = []
foreach name, variant_args : cpu_variants
  sampler_variants += static_library(
    'cpu_sampler_' + name, 'tiles.c',
    c_args: variant_args + ['-O3', '-fno-trapping-math'] + (name == 'avx512' ? ['-mprefer-vector-width=512'] : []),
    dependencies: base,
  )
endforeach

cpu_sampler = declare_dependency(
  link_with: static_library(
    'cpu_sampler', 'row.c', 'sampler.c', 'shortlist.c', 'view.c',
    link_with: sampler_variants,
    dependencies: [cpu_runtime, libm],
  ),
  dependencies: [cpu_runtime, libm],
)
