project('tombola', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'debug=true', 'warning_level=2', 'b_lundef=false'],
)

cc = meson.get_compiler('c')

# Contraction would let the compiler decide where FMA happens, and so which bits come out.
add_project_arguments(
  '-D_GNU_SOURCE', '-DTOMBOLA_VERSION="@0@"'.format(meson.project_version()),
  '-ffp-contract=off', '-fno-math-errno',
  '-Wshadow', '-Wvla', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wformat=2',
  language: 'c',
)

includes = include_directories('.', 'src')

threads = dependency('threads')
libm = cc.find_library('m')
libdl = cc.find_library('dl', required: false)
jansson = dependency('jansson', version: '>=2.13')
microhttpd = dependency('libmicrohttpd')
pcre2 = dependency('libpcre2-8')
utf8proc = dependency('libutf8proc')
xxhash = dependency('libxxhash')
gnutls = dependency('gnutls')
curl = dependency('libcurl')
libedit = dependency('libedit')
yaml = dependency('yaml-0.1')
systemd = dependency('libsystemd', required: get_option('systemd'))
cc.has_header('Random123/philox.h', required: true)

if get_option('wheel')
  program_dir = import('python').find_installation().get_install_dir(pure: false) / 'tombola'
  module_dir = program_dir
  header_dir = program_dir
  install_data('packaging/launcher.py', install_dir: program_dir)
else
  program_dir = get_option('bindir')
  module_dir = get_option('prefix') / get_option('libdir') / 'tombola'
  header_dir = get_option('includedir') / 'tombola'
endif

subdir('src/base')
subdir('kernels')
subdir('src/weights')
subdir('src/text')
subdir('src/grammar')
subdir('src/model')
subdir('src/hub')
subdir('src/sampling')
subdir('src/engine')
subdir('src/server')
subdir('src/cli')
subdir('api')

tombola = executable('tombola', cli_sources,
  c_args: ['-DTOMBOLA_MODULE_DIR="@0@"'.format(module_dir), '-DTOMBOLA_BINDIR="@0@"'.format(get_option('bindir')),
    '-DTOMBOLA_LIBDIR="@0@"'.format(get_option('libdir'))],
  dependencies: cli_needs, install: true, install_dir: program_dir)

# Here, so that it lands beside the program.
if have_cuda_module
  shared_module('tombola-cuda', name_prefix: '', link_whole: cuda_library, dependencies: cuda_needs,
    link_args: '-Wl,--no-undefined', install: true, install_dir: module_dir, install_rpath: ':'.join(cuda_library_dirs))
endif

subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif
