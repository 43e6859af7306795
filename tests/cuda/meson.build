# The CUDA back end on the CPU: docs/cuda-testing.md.
can_emulate = (is_variable('cuda_headers') and cuda_headers.found() and host_machine.cpu_family() == 'x86_64'
  and add_languages('cpp', native: false, required: false))
if not can_emulate
  warning('The CUDA tests are skipped: they need the CUDA toolkit, g++ and an x86-64 machine.')
  test('cuda needs the toolkit, g++ and x86-64', find_program('sh'), args: ['-c', 'exit 77'], suite: 'cuda')
  subdir_done()
endif

cpp_options = ['cpp_std=gnu++17']
cpp_flags = ['-ffp-contract=off', '-fno-math-errno', '-fno-strict-aliasing', '-fno-semantic-interposition']
if cc.run('int main(void) { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }',
    name: 'AVX2 and FMA for the emulator').returncode() == 0
  cpp_flags += ['-mavx2', '-mfma']
endif
test_includes = [includes, include_directories('..')]

# Always optimised and never instrumented: sanitizers are there for the kernels. Its context switch has no shadow stack.
harness_flags = ['-O3', '-fno-sanitize=all', '-fcf-protection=none']
foreach sanitizer : ['address', 'thread']
  if get_option('b_sanitize').contains(sanitizer)
    harness_flags += '-DWITH_@0@_SANITIZER'.format(sanitizer.to_upper())
  endif
endforeach
# emulator/races.cpp sees each access before ThreadSanitizer does.
race_hooks = []
foreach ending : get_option('b_sanitize').contains('thread') ? ['1', '2', '4', '8', '16', '_range'] : []
  race_hooks += '-Wl,--wrap=__tsan_read@0@,--wrap=__tsan_write@0@'.format(ending)
endforeach
cuda_doubles = declare_dependency(
  link_args: race_hooks,
  link_with: static_library('cuda_doubles',
    'emulator/fiber.cpp', 'emulator/races.cpp', 'emulator/scheduler.cpp', 'emulator/shared.cpp', 'emulator/warp.cpp',
    'doubles/cublaslt.cpp', 'doubles/device.cpp', 'doubles/launch.cpp', 'doubles/matmul.cpp', 'doubles/memory.cpp',
    'doubles/streams.cpp',
    cpp_args: cpp_flags + harness_flags, override_options: cpp_options, include_directories: test_includes,
    dependencies: cuda_headers, pic: true),
  include_directories: test_includes,
  dependencies: [cuda_headers, threads],
)

# Meson hands a .cu file to nvcc alone, so g++ gets a .cpp file that includes it.
as_cpp = generator(find_program('sh'), output: '@BASENAME@.cpp', capture: true,
  arguments: ['-c', 'printf \'#include "%s"\' "$(realpath "$1")"', 'sh', '@INPUT@'])
kernel_flags = cpp_flags + ['-include', 'cuda/device.h', '-Wno-unknown-pragmas']

# Each entry: name, sources, and perhaps cu_sources, dependencies, suite, args, timeout and on_gpu.
cuda_tests = []
subdir('self')
harness_tests = cuda_tests
cuda_tests = []

if is_variable('cuda_kernels')
  emulated_library = static_library('cuda_emulated', cuda_host,
    as_cpp.process(cuda_kernels, preserve_path_from: meson.project_source_root()),
    cpp_args: kernel_flags, override_options: cpp_options, dependencies: [cuda_doubles, base, program, xxhash], pic: true)
  cuda_emulated = declare_dependency(link_with: emulated_library, dependencies: [cuda_doubles, base, program, xxhash])

  # The program looks for its module beside itself. The doubles' state lives as long as the process.
  emulated_module = shared_module('tombola-cuda', name_prefix: '', link_whole: emulated_library,
    dependencies: [cuda_doubles, base, program, xxhash], link_args: '-Wl,-z,nodelete')
  emulated_program = custom_target('emulated-tombola', input: tombola, output: 'tombola',
    command: ['cp', '-f', '@INPUT@', '@OUTPUT@'], depends: emulated_module, build_by_default: true)

  executable('write_logits', write_logits, c_args: '-DOPEN_BACKEND=cuda_backend_open',
    dependencies: [model, cuda_emulated], pie: true)

  foreach folder : ['kernels', 'sampler']
    if import('fs').exists(folder / 'meson.build')
      subdir(folder)
    endif
  endforeach
endif

# scripts/gpu-check builds the tests marked on_gpu and its benchmarks once more, against NVIDIA's libraries.
gpu_programs = []
rehearsed_programs = []
gpu_test_lines = []
benchmarks = not is_variable('cuda_emulated') ? [] : [
  {'name': 'sampler_time', 'sources': files('../../bench/gpu/sampler_time.c')},
  {'name': 'forward_time', 'sources': files('../../bench/gpu/forward_time.c'), 'dependencies': [forward_support, model]},
]

foreach entry : harness_tests + cuda_tests + benchmarks
  is_test = entry not in benchmarks
  name = (is_test ? 'test_cuda_' : '') + entry['name']
  needs = [test_support, entry.get('dependencies', [])]
  kernels = entry.has_key('cu_sources') ? as_cpp.process(entry['cu_sources']) : []
  emulated = executable(name, entry.get('sources', []), kernels, cpp_args: kernel_flags, override_options: cpp_options,
    dependencies: [needs, entry in harness_tests ? cuda_doubles : cuda_emulated], pie: true)
  if is_test
    test('cuda_' + entry['name'], emulated,
      args: entry.get('args', []), suite: ['cuda', entry.get('suite', 'threaded')], timeout: entry.get('timeout', 120))
  endif

  if entry.get('on_gpu', not is_test) and is_variable('cuda_backend')
    objects = []
    foreach source : entry.get('cu_sources', [])
      stem = name + '_' + import('fs').stem(source)
      objects += custom_target(stem, input: source, output: stem + '.o', depfile: stem + '.d',
        command: [nvcc_command, '-I', meson.project_source_root() / 'tests'], build_by_default: false)
    endforeach
    gpu_programs += executable('gpu_' + name, entry.get('sources', []), objects, 'real_gpu.c',
      dependencies: [needs, cuda_backend], build_by_default: false)
    rehearsed_programs += emulated
    if is_test
      gpu_test_lines += name
    endif
  endif
endforeach

if gpu_programs.length() > 0
  configure_file(output: 'gpu_tests.txt', command: ['echo', gpu_test_lines], capture: true)
  alias_target('gpu-check', tombola, gpu_programs)
  alias_target('gpu-check-rehearsal', emulated_program, rehearsed_programs)
endif
