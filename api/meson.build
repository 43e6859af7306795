shared_module('no_repeat_ngram', 'no_repeat_ngram.c', name_prefix: '', install: true, install_dir: module_dir)
install_data('logits_processor.h', install_dir: header_dir)
if not get_option('wheel')
  configure_file(input: 'tombola.pc.in', output: 'tombola.pc', configuration: {'version': meson.project_version()},
    install_dir: get_option('datadir') / 'pkgconfig')
endif
