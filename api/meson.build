shared_module('no_repeat_ngram', 'no_repeat_ngram.c', name_prefix: '',
  install: true, install_dir: get_option('libdir') / 'tombola')
install_headers('logits_processor.h', subdir: 'tombola')
