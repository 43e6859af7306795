"""However a batch is cut up or cut short, it ends with the same bytes, and nothing that was written is lost."""

import contextlib
import ctypes
import itertools
import random
import re
import resource
import shlex
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from support import failing_allocator
from support.api import wait_until
from support.batches import Batch, as_file, records_in, requests
from support.failing_allocator import Mode, failing_program, source_line
from support.server import TIMEOUT

SAMPLES = Path(__file__).parent / "samples"
SIZES = [40, pytest.param(2000, marks=pytest.mark.full)]
_unbroken = {}


def with_unbroken(folder, count=40):
    """A batch that has no output yet, and what a run writes for it."""
    batch = Batch(folder, requests(count))
    if count not in _unbroken:
        _unbroken[count] = batch.run()
        batch.output.unlink()
    assert len(records_in(_unbroken[count])) == count
    return batch, _unbroken[count]


def with_checksum(record):
    """As docs/batch.md defines it."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, covered = ctypes.c_uint64, record.rpartition(b',"checksum"')[0]
    return covered + b',"checksum":"%016x"}}\n' % xxh3(covered, ctypes.c_size_t(len(covered)))


@contextlib.contextmanager
def unfinished(batch, n_bytes, *flags, n_lines=-1):
    """A run that has written that much. It cannot end, since its input is a pipe that stays open."""
    process = subprocess.Popen(
        batch.command("-i", "-", *flags), stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    )

    def feed():
        with contextlib.suppress(BrokenPipeError):
            process.stdin.writelines(batch.input.read_bytes().splitlines(True)[:n_lines])

    feeder = threading.Thread(target=feed)
    with process:
        feeder.start()
        try:
            wait_until(lambda: process.poll() or (batch.output.exists() and batch.output.stat().st_size >= n_bytes))
            assert process.poll() is None, process.stderr.read()
            yield process
        finally:
            process.kill()
            feeder.join()


@pytest.mark.parametrize("count", SIZES)
def test_killed_ten_times_at_random(tmp_path, count):
    batch, wanted = with_unbroken(tmp_path, count)
    dice = random.Random(count)
    for n_bytes in sorted(dice.sample(range(1, wanted.rindex(b"\n", 0, -1)), 10)):
        n_lines = min(wanted.count(b"\n", 0, n_bytes) + 1 + count // 20, count - 1)  # so that work is left each time
        with unfinished(batch, n_bytes, "--max-num-seqs", dice.choice([1, 3, 16]), n_lines=n_lines) as process:
            process.kill()
            assert process.wait() == -signal.SIGKILL
        assert wanted.startswith(batch.output.read_bytes())
    assert batch.run() == wanted
    assert batch.run() == wanted and "wrote 0 records" in batch.log


@pytest.mark.sanitize
@pytest.mark.threaded
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_no_success(tmp_path, how):
    batch, wanted = with_unbroken(tmp_path)
    with unfinished(batch, 1, "--max-num-seqs", 2) as process:
        process.send_signal(how)
        assert process.wait(TIMEOUT) == 1 and b"interrupted" in process.stderr.read()
    assert batch.run() == wanted


def test_a_cut_at_any_byte(tmp_path):
    batch, wanted = with_unbroken(tmp_path)
    end = wanted.index(b"\n")
    for n_bytes in [
        1,
        end - 1,
        end,
        end + 1,
        end + 2,
        len(wanted) - 1,
        *random.Random(0).sample(range(len(wanted)), 3),
    ]:
        batch.output.write_bytes(wanted[:n_bytes])
        assert batch.run() == wanted


@pytest.mark.sanitize
def test_a_limit_on_the_files_size(tmp_path):
    batch, wanted = with_unbroken(tmp_path)
    limit = len(wanted) // 2
    done = batch.attempt(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert done.returncode == 1 and "File too large" in done.log
    assert batch.output.read_bytes() == wanted[:limit]
    assert batch.run() == wanted


@pytest.mark.parametrize("count", SIZES)
def test_a_full_disk(tmp_path, count):
    """The disk is a small tmpfs, in a mount namespace of the test's own."""
    batch, wanted = with_unbroken(tmp_path, count)
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size={len(wanted) // 2} tmpfs {disk}"
    if subprocess.run(["unshare", "-rm", "sh", "-c", mount]).returncode != 0:
        pytest.skip("NOT testing a full disk: this machine allows no mount namespace")
    command = shlex.join(batch.command("-o", disk / "out"))
    script = f"{mount} && ! {command} && ! {command} && mount -o remount,size=1g {disk} && {command} && cat {disk}/out"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, timeout=TIMEOUT)
    assert done.stderr.count(b"No space left on device") == 2 and b"keeping the" in done.stderr, done.stderr
    assert done.stdout == wanted


@pytest.mark.parametrize("count", SIZES)
def test_four_shards_join(tmp_path, count):
    batch, wanted = with_unbroken(tmp_path, count)
    parts = [batch.afresh("--shard", f"{i}/4", "--threads", 1 + i % 2, "--max-num-seqs", 2 + 9 * i) for i in range(4)]
    assert [part.count(b"\n") for part in parts] == [count // 4] * 4 and b"".join(parts) == wanted
    batch.output.write_bytes(parts[3][:-900])
    assert "another --shard" in batch.refusal("--shard", "2/4")
    assert batch.run("--shard", "3/4") == parts[3] == batch.run("--shard", "3/4", "--verify")


def test_shards_may_be_uneven_or_empty(tmp_path):
    batch, wanted = with_unbroken(tmp_path, 2)
    assert b"".join(batch.afresh("--shard", f"{i}/3") for i in range(3)) == wanted


@pytest.mark.parametrize("count", SIZES)
def test_verify_names_each_record_that_differs(tmp_path, count):
    batch, wanted = with_unbroken(tmp_path, count)
    batch.output.write_bytes(b"\xef\xbb\xbf" + wanted.replace(b"\n", b"\r\n"))
    batch.run("--verify")
    assert f"computed {count} of them again" in batch.log
    batch.run("--verify", 7)
    assert f"stamps of {count} records, and computed 7 of" in batch.log

    records = wanted.splitlines(True)
    records[5] = records[5].replace(b'"text":"', b'"text":"edited')
    records[20] = with_checksum(records[20].replace(b'"text":"', b'"text":"forged'))
    records[30:33] = [records[30], records[30], records[32]]
    batch.output.write_bytes(b"".join(records[:-2]))

    def faults(*flags):
        return sorted(
            re.findall(r"results.jsonl:(\d+): the record (.*)", batch.refusal(*flags)), key=lambda f: int(f[0])
        )

    found = faults("--verify")
    assert found[:-1] == [
        ("6", 'of "r5" was edited or damaged: its checksum is wrong'),
        ("21", 'of "r20" differs from what the model gives'),
        ("32", "is out of place"),
        ("33", 'of "r31" is missing'),
    ]
    assert found[-1][1].endswith("is missing, with all that follow")
    assert found[0] in faults("--verify", 1)
    batch.output.write_bytes(wanted + records[0])
    assert "one more than the input has" in batch.refusal("--verify", 1)
    assert "--seed 0, not 3" in batch.refusal("--verify", "--seed", 3)


@pytest.mark.sanitize
def test_what_is_not_this_runs_output_is_left_alone(tmp_path):
    batch, wanted = with_unbroken(tmp_path)
    half = wanted[: len(wanted) // 2]
    batch.output.write_bytes(half)
    assert "--seed 0, not 1" in batch.refusal("--seed", 1)
    assert "came from the fingerprint" in batch.refusal("--dtype", "bfloat16")
    assert "other settings" in batch.refusal("--date", "2020-02-02")
    assert "other settings" in batch.refusal("--served-model-name", "other")
    assert "other settings" in batch.refusal("--served-model-name", "tiny", "other")
    assert "is the input too" in batch.refusal("-i", batch.output, "--overwrite")
    batch.model = tmp_path / "absent"
    assert "neither a folder" in batch.refusal("--overwrite")

    lines = list(requests(40))
    assert (
        "does not answer line 4" in Batch(tmp_path, [*lines[:3], lines[3].replace("cat", "dog"), *lines[4:]]).refusal()
    )
    assert "does not answer line 14" in Batch(tmp_path, ["", *lines]).refusal()  # its error says 13
    assert "more than the 3 records" in Batch(tmp_path, lines[:3]).refusal()
    batch = Batch(tmp_path, lines)
    for held, words in [
        (b"my notes", "not an output of tombola batch"),
        (b'{"id":"batch_req_1","custom_id":"from OpenAI"}\n', "not written by tombola batch"),
        (half.replace(b'"text":"', b'"text":"x', 1), "its line 1 was edited"),
        (half.replace(b'"version":1', b'"version":2'), "is of version 2"),
        (wanted[: wanted.index(b"\n") + 1] + b"\0" * 9, "truncate -s -9"),
        (wanted + b"{", "more than the 40 records"),
    ]:
        batch.output.write_bytes(held)
        assert words in batch.refusal()
    assert batch.run("--overwrite") == wanted


def test_lines_that_were_added_are_answered(tmp_path):
    _, wanted = with_unbroken(tmp_path)
    Batch(tmp_path, requests(30)).run()
    assert Batch(tmp_path, requests(40)).run() == wanted


def test_one_command_at_a_time_has_an_output(tmp_path):
    batch, wanted = with_unbroken(tmp_path)
    (tmp_path / "link").symlink_to(batch.output)
    with unfinished(batch, wanted.rindex(b"\n", 0, -1) + 1):
        for flags in [], ["--overwrite"], ["--verify"], ["-o", tmp_path / "link"]:
            assert "another command is using" in batch.refusal(*flags)
    assert batch.run() == wanted


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("batch-*")), ids=lambda path: path.name)
def test_a_stored_output_still_opens(tmp_path, sample):
    """Never edit a sample. Each build has a fingerprint of its own, so this one's has to be put into a copy."""
    batch, stored = Batch(tmp_path, (sample / "requests.jsonl").read_bytes()), (sample / "results.jsonl").read_bytes()
    flags = ["--seed", 7]
    old, new = (records_in(data)[0]["tombola"]["fingerprint"].encode() for data in (stored, batch.run(*flags)))
    for then, now in zip(records_in(stored), records_in(batch.output.read_bytes()), strict=True):
        assert (then["id"], then["custom_id"]) == (now["id"], now["custom_id"])
        if not then["error"]:
            assert then["response"]["body"]["seed"] == now["response"]["body"]["seed"]
    shutil.copy(sample / "results.jsonl", batch.output)
    assert old == new or f"came from the fingerprint {old.decode()}" in batch.refusal(*flags)
    *kept, _ = (with_checksum(record.replace(old, new)) for record in stored.splitlines())
    batch.output.write_bytes(b"".join(kept))
    assert batch.run(*flags).startswith(b"".join(kept))
    assert f"keeping the {len(kept)} records" in batch.log and "wrote 1 records" in batch.log


def peak_mib(batch, count):
    """Read near the end, while the last twentieth of the records, which no pipe could hold, keeps the process alive."""
    command = batch.command("-o", "-", "--max-model-len", 256, "--max-num-seqs", 8)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert all(process.stdout.readline() for _ in range(count - count // 20))
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
        process.stdout.read()
    assert process.returncode == 0
    return peak


@pytest.mark.parametrize(("count", "n_padding"), [(200, 20000), pytest.param(2000, 2000, marks=pytest.mark.full)])
def test_memory_is_flat_at_ten_times_the_lines(tmp_path, count, n_padding):
    """The padding goes into the records too, so the longer input and its output have 40 MB each."""
    lines = ({"custom_id": f"{i:0{n_padding}}", "prompt": "a", "max_tokens": 2} for i in itertools.count())
    few, many = (peak_mib(Batch(tmp_path, as_file(itertools.islice(lines, n))), n) for n in (count, 10 * count))
    print(f"peaks of {few:.1f} and {many:.1f} MiB")
    assert many < few + 12


@pytest.mark.parametrize("stride", [37, pytest.param(1, marks=pytest.mark.full)])
def test_a_failed_allocation_leaves_an_output_that_can_be_continued(tmp_path, stride):
    lines = [{"prompt": "a", "max_tokens": 1, "custom_id": name, "colour": 1} for name in "abc"]
    batch = Batch(tmp_path, [*lines, "{", {"prompt": 1}])
    wanted = batch.run()
    start = wanted[: wanted.index(b"\n") + 9]
    batch.program = failing_allocator.PROGRAM
    with failing_program() as plan:

        def count_allocations():
            with plan.failing(Mode.NTH, -1):
                batch.attempt()
            return plan.n_seen

        batch.output.write_bytes(b'{"id":"batch_req_\n')
        first = count_allocations() - 150  # that run was refused just after the model had loaded
        batch.output.write_bytes(start)
        n_failures = 0
        for nth in range(first, count_allocations(), stride):
            batch.output.write_bytes(start)
            with plan.failing(Mode.NTH, nth):
                done = batch.attempt()
            held = batch.output.read_bytes()
            is_sound = held == wanted if done.returncode == 0 else done.returncode == 1 and wanted.startswith(held)
            assert is_sound, f"{source_line(plan.site)}\n{done.log}\n{held}"
            n_failures += done.returncode
    assert n_failures > 0
