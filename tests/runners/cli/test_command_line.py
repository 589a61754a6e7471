import contextlib
import os
import pty
import shlex
import subprocess
import sys

import psutil

from jobs import COMMAND, ROOT, cli
from servers import wait_until
from texts import documents


def test_a_run_prints_progress_and_a_summary_and_opens_no_socket(mill):
    mill.write(documents(100))
    program = """
import sys
def refuse(event, arguments):
    # urllib3 binds to ::1 on import, to learn whether there is IPv6.
    if event in ("socket.connect", "socket.bind") and arguments[1] != ("::1", 0):
        print("socket", arguments, file=sys.stderr)
sys.addaudithook(refuse)
from tokenmill_run.cli.commands import main
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "run", mill.job()], capture_output=True, text=True)
    assert done.returncode == 0
    assert [line[:14] for line in done.stderr.splitlines() if "Compiling" not in line] == ["Encoding: 100%"]
    assert "100 read" in done.stdout
    assert "compiled byte-level BPE" in done.stdout


def test_a_warm_run_leaves_out_numba_and_what_beam_does_not_use(mill):
    mill.write(documents(100))
    cli("run", mill.job(output={"path": "first"}), check=True)
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "run", mill.job()], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "apache_beam.runners.portability.fn_api_runner" in imported
    assert imported.isdisjoint({"numba", "botocore", "google.auth._default", "pandas.core"})
    assert mill.ids() == mill.expected(documents(100))


def test_a_terminal_gets_a_bar(mill):
    mill.write(documents(100))
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "run", mill.job()], stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    assert "━━━" in os.read(ours, 1 << 16).decode()


def test_mistakes_get_a_message_and_their_exit_status(mill):
    mill.write(b"{\n", "\x1b[31m.jsonl")
    wrong_job, bad_data = cli("run", mill.job(), "--set", "layout.lenght=1"), cli("run", mill.job())
    assert (wrong_job.returncode, bad_data.returncode, cli("run").returncode) == (2, 1, 2)
    assert wrong_job.stderr == "Error: --set layout.lenght: unknown key. Did you mean 'length'?\n"
    assert "\\x1b[31m.jsonl, line 1" in bad_data.stderr
    assert "Traceback" not in bad_data.stderr


def test_a_misspelt_option_is_refused_without_showing_its_value(mill):
    mill.write(["a"])
    done = cli("run", mill.job(runner={"options": {"s3_secret_acess_key": "hunter2"}}), "--debug")
    assert "Did you mean 's3_secret_access_key'" in done.stderr
    assert "hunter2" not in done.stderr


def test_the_wheel_and_a_git_install_run_outside_the_checkout(mill):
    mill.write(documents(10))
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", mill.folder, ROOT], check=True)
    [wheel] = mill.folder.glob("tokenmill-*-py3-none-any.whl")
    for name, source in (("wheel", wheel), ("git", f"git+file://{ROOT}")):
        target = mill.folder / name
        subprocess.run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", target, source], check=True)
        options = {"cwd": mill.folder, "env": os.environ | {"PYTHONPATH": str(target)}, "text": True}
        home = subprocess.check_output([sys.executable, "-c", "import tokenmill; print(tokenmill.__file__)"], **options)
        assert home.startswith(str(target))
        mill.out = mill.folder / f"out-{name}"
        subprocess.run([target / "bin/tokenmill", "run", mill.job(output={"path": mill.out})], check=True, **options)
        assert mill.ids() == mill.expected(documents(10))


def test_a_job_goes_on_when_nobody_reads_what_it_prints(mill):
    mill.write(documents(100))
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "run", mill.job(output={"shuffle_seed": 1})], stdout=writing, stderr=writing)
    os.close(writing)
    assert done.returncode == 0
    assert sorted(mill.ids()) == sorted(mill.expected(documents(100)))


def test_a_job_needs_no_standard_streams(mill):
    mill.write(["z"])
    subprocess.run(f"{shlex.join([*COMMAND, 'run', str(mill.job())])} >&- 2>&-", shell=True, check=True)
    assert mill.texts() == ["z"]


def test_no_process_outlives_a_killed_run(mill):
    mill.write(documents(200) * 40)
    job = mill.job(tokenizer={"kind": "regex", "pattern": r"\w"}, output={"shard_size": 100_000}, runner={"workers": 2})
    process = psutil.Popen([*COMMAND, "run", job], stderr=subprocess.DEVNULL)
    wait_until(lambda: any(mill.out.glob(".tokenmill/*/counts/*")))
    children = process.children(recursive=True)
    process.kill()
    assert len(children) >= 2

    def has_ended(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_ended, children)), 20)
