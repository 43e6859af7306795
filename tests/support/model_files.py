"""Edited copies of a checkpoint, for tests of the ways that model files differ or break."""

import json
import shutil

from safetensors.numpy import load_file, save_file

ABSENT = object()


def copy_of(source, folder, **config_changes):
    shutil.copytree(source, folder)
    edit_json(folder / "config.json", **config_changes)
    return folder


def edit_json(path, **changes):
    """A value of ABSENT removes the key."""
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not ABSENT}))


def edit_tensors(folder, edit, name="model.safetensors"):
    """`edit` takes a dict of arrays and returns the new one."""
    save_file(edit(load_file(folder / name)), folder / name, {"format": "pt"})
    return folder
