# Meson's own `cuda` language misses header changes and breaks under hardening flags, so nvcc runs as a custom target.
fs = import('fs')

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
have_cuda = false
if nvcc.found()
  # nvcc may be a link or a wrapper, so ask it where its toolkit is.
  nvcc_plan = run_command(nvcc, '--dryrun', '-E', '-x', 'cu', '/dev/null', check: false).stderr()
  cuda_header_dir = fs.parent(fs.parent(nvcc.full_path())) / 'include'
  foreach line : nvcc_plan.split('\n')
    if line.startswith('#$ INCLUDES="-I')
      cuda_header_dir = line.split('"')[1].substring(2)
    endif
  endforeach
  cuda_header_dir = run_command('realpath', '-m', cuda_header_dir, check: true).stdout().strip()
  cuda_library_dirs = []
  foreach name : ['lib64', 'lib']
    if fs.is_dir(fs.parent(cuda_header_dir) / name)
      cuda_library_dirs += fs.parent(cuda_header_dir) / name
    endif
  endforeach
  cudart = cc.find_library('cudart_static', dirs: cuda_library_dirs, required: get_option('cuda'))
  cublas = cc.find_library('cublasLt', dirs: cuda_library_dirs, required: false,
    has_headers: 'cublasLt.h', header_args: '-I' + cuda_header_dir)
  cublas_flags = []
  if not cublas.found()
    # Some toolkits come without cuBLAS. PyTorch's nvidia wheels hold one, which must be of nvcc's major version.
    cuda_major = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split('.')[0]
    in_wheel = run_command('sh', '-c', '"${PYTHON:-python3}" -c "$@"', 'sh',
      'import glob, sys; print(next(f for p in sys.path for f in glob.glob(glob.escape(p) + sys.argv[1])))',
      '/nvidia/*/lib/libcublasLt.so.' + cuda_major, check: false).stdout().strip()
    if in_wheel != ''
      message('The toolkit has no cuBLAS, so this one is used:', in_wheel)
      # Its headers are copied, since they lie among those of a runtime that may differ from the toolkit's.
      cublas_header_dir = meson.current_build_dir() / 'cublas'
      run_command('sh', '-c', 'mkdir -p "$2" && cp -p "$1"/cublas*.h "$2"', 'sh',
        fs.parent(fs.parent(in_wheel)) / 'include', cublas_header_dir, check: true)
      cublas_flags = ['-isystem', cublas_header_dir]
      cublas = declare_dependency(link_args: [in_wheel, '-Wl,-rpath,' + fs.parent(in_wheel)])
      cuda_library_dirs += fs.parent(in_wheel)
    elif get_option('cuda').enabled()
      error('cuBLAS is neither in the CUDA toolkit nor among the packages of $PYTHON or python3')
    endif
  endif
  have_cuda = cudart.found() and cublas.found()
endif

# Sanitizers do not mix with NVIDIA's driver. Their builds run the same sources on the CPU instead, in tests/cuda.
have_cuda_module = have_cuda and get_option('b_sanitize') == 'none'

cuda_headers = dependency('', required: false)
if have_cuda
  subdir('sampler')
  cuda_headers = declare_dependency(include_directories: include_directories(cuda_header_dir, is_system: true),
    compile_args: cublas_flags)
  cuda_host = cuda_sampler_host + files('adapters.c', 'backend.c', 'batch.c', 'buffers.c', 'coding.c', 'graphs.c',
    'known_answer.c', 'linear.c', 'ops.c', 'pools.c', 'self_check.c', 'upload.c', 'weights.c', 'device/gpu.c',
    'device/log.c', 'device/slabs.c', 'product/matmul.c', 'product/matmul_plan.c')
  cuda_kernels = cuda_sampler_kernels + files('convert.cu', 'rounding.cu', 'attention/exact.cu', 'attention/merge.cu',
    'attention/store_kv.cu', 'attention/tensor.cu', 'layers/norm.cu', 'layers/pointwise.cu', 'layers/recurrent.cu',
    'layers/route.cu', 'product/fma.cu', 'product/integer.cu', 'product/launch.cu', 'product/mma.cu',
    'product/probe.cu')
endif

if have_cuda_module
  nvcc_knows = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  cuda_codes = []
  foreach architecture : get_option('gpu_targets')
    if architecture == 'ptx'
      cuda_codes += 'compute_80'
    elif 'sm_' + architecture in nvcc_knows
      cuda_codes += 'sm_' + architecture
    else
      warning('this nvcc cannot build for sm_' + architecture)
    endif
  endforeach

  # The kernels use nothing newer than sm_80, so one run of the front end serves every architecture.
  nvcc_flags = ['-std=c++17', '-O3', '--fmad=false', '-lineinfo', '-D_GNU_SOURCE',
    '-I', meson.project_source_root(), '-I', meson.project_source_root() / 'src',
    '-Xcompiler', '-fPIC,-fvisibility=hidden,-ffp-contract=off,-Wall,-Wextra']
  # With -Dwerror=true, as in CI, a spill fails the build. Elsewhere another nvcc's choices should not.
  if get_option('werror')
    nvcc_flags += ['-Werror', 'all-warnings']
  endif
  nvcc_start = [nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
  all_codes = ['-gencode', 'arch=compute_80,code=[@0@]'.format(','.join(cuda_codes))]
  no_spills = ['-Xptxas', '--warn-on-spills,--warn-on-local-memory-usage']
  nvcc_command = [nvcc_start, all_codes, no_spills]
  cuda_objects = []
  foreach source : cuda_kernels
    name = fs.name(source)
    # A prefill's attention takes every register. It may spill a word elsewhere, but not on sm_80 or sm_90.
    is_tight = name == 'tensor.cu'
    cuda_objects += custom_target(name, input: source, output: name + '.o', depfile: name + '.d',
      command: is_tight ? [nvcc_start, all_codes] : nvcc_command)
    if is_tight and get_option('werror')
      custom_target('spills', input: source, output: 'spills.o', depfile: 'spills.d', build_by_default: true,
        command: [nvcc_start, '-gencode', 'arch=compute_80,code=[sm_80,sm_90]', no_spills])
    endif
  endforeach

  cuda_libraries = declare_dependency(link_args: '-lstdc++',
    dependencies: [cuda_headers, cudart, cublas, threads, libdl, cc.find_library('rt')])
  cuda_needs = [cuda_libraries, base, program, xxhash]
  cuda_library = static_library('cuda_backend', cuda_host, cuda_objects, dependencies: cuda_needs, pic: true,
    gnu_symbol_visibility: 'hidden')
  cuda_backend = declare_dependency(link_with: cuda_library, dependencies: cuda_needs)
endif
