"""Our renderer, through tests/unit/template/probe.c, and transformers' as the reference."""

import copy
import json
import subprocess
import warnings
from datetime import datetime
from unittest import mock

from support.server import BUILD, TIMEOUT
from transformers.utils import chat_template_utils

NOW = 1772579045


def render_each(jobs):
    """For each (template, inputs), a reply for each input. An input has "trusted" and "untrusted" variables."""
    lines = (json.dumps({"template": template, "inputs": inputs, "now": NOW}) + "\n" for template, inputs in jobs)
    program = BUILD / "tests/unit/template/template_probe"
    done = subprocess.run([program], input="".join(lines).encode(), capture_output=True, timeout=TIMEOUT)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def render(template, trusted=None, **untrusted):
    return render_each([(template, [{"trusted": trusted, "untrusted": untrusted}])])[0][0]


class _StoppedClock:
    @staticmethod
    def now():
        return datetime.fromtimestamp(NOW)


def reference(template, inputs):
    """For each input, transformers' text or the exception that it raises."""
    results = []
    with mock.patch.object(chat_template_utils, "datetime", _StoppedClock), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compiled = chat_template_utils._compile_jinja_template(template)
        except Exception as error:
            return [error] * len(inputs)
        for variables in copy.deepcopy(inputs):  # Jinja's `indent` appends to a list
            try:
                results.append(compiled.render({**variables.get("untrusted", {}), **variables.get("trusted", {})}))
            except Exception as error:
                results.append(error)
    return results


def compare(templates, inputs):
    """Checks that ours never gives other text, nor any where transformers raises. Returns the texts that were equal,
    and (template, message) for each rendering that only ours refused."""
    equal, refused = [], []
    for template, replies in zip(templates, render_each((template, inputs) for template in templates), strict=True):
        for reply, wanted in zip(replies, reference(template, inputs), strict=True):
            if "text" in reply:
                assert reply["text"] == wanted, template[:2000]
                equal.append(reply)
            elif reply["raised"]:
                assert type(wanted).__name__ == "TemplateError", template[:2000]
                assert reply["error"].split()[:10] == str(wanted).split()[:10]
            else:
                assert reply["error"].startswith("line ")
                if isinstance(wanted, str):
                    refused.append((template, reply["error"]))
    return equal, refused
