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
jansson = dependency('jansson', version: '>=2.13')
microhttpd = dependency('libmicrohttpd')
pcre2 = dependency('libpcre2-8')
utf8proc = dependency('libutf8proc')
xxhash = dependency('libxxhash')
gnutls = dependency('gnutls')
curl = dependency('libcurl')
cc.has_header('Random123/philox.h', required: true)

subdir('src/base')
subdir('kernels/cpu')
subdir('src/text')
subdir('src/grammar')
subdir('src/model')
subdir('src/sampling')
subdir('src/engine')
subdir('src/server')

tombola = executable('tombola', 'src/main.c', 'src/options.c', 'src/device.c',
  dependencies: [server, engine, cpu_backend], install: true)

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif
