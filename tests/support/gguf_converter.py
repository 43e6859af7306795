"""Runs llama.cpp's converter on several tiny checkpoints in one process, which pays for its imports once.

Arguments: llama.cpp's source, and a JSON list with the converter's arguments for each. The converter knows real
tokenizers by a hash, and wants SentencePiece files for some families, so the tiny one is written as GPT-2's. Nothing
else is changed."""

import importlib
import json
import logging
import sys

source, jobs = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]
converter, base = importlib.import_module("convert_hf_to_gguf"), importlib.import_module("conversion.base")
base.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
real_init = base.TextModel.__init__


def init(self, *arguments, **options):
    real_init(self, *arguments, **options)
    self.set_vocab = self._set_vocab_gpt2


base.TextModel.__init__ = init
logging.disable(logging.WARNING)
for arguments in json.loads(jobs):
    print("converting", *arguments, file=sys.stderr)
    sys.argv[1:] = arguments
    converter.main()
