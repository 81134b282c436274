import asyncio
import gc
import os
import re
import signal
import subprocess
import sys

import pytest
import safe_cli_runner as scr
from conftest import eventually, survivors
from safe_cli_runner import process
from safe_cli_runner._launcher import launcher


@pytest.fixture(params=["blocking", "async"])
def run(request):
    if request.param == "blocking":
        return process.run
    return lambda *args, **options: asyncio.run(process.run_async(*args, **options))


def test_a_file_is_hidden_until_it_is_granted(run, tmp_path):
    file = tmp_path / "--odd name"
    file.write_text("canary\r\n")
    hidden = run(["cat", file], capture_output=True)
    assert (hidden.returncode, hidden.stdout) == (1, b"")
    done = run(["cat", file], read=file, capture_output=True, text=True, check=True)
    assert done.stdout == "canary\n" and done.report.details["enforced"]["seccomp"]


@pytest.mark.parametrize("size", [0, 5_000_000])
def test_input_comes_back_whole(run, size):
    data = b"\xff\0" * size
    assert run(["cat"], input=data, capture_output=True, timeout=30).stdout == data


def test_only_named_variables_get_in(run, monkeypatch):
    monkeypatch.setenv("MINE", "1")
    line = ["sh", "-c", "echo $MINE,$SET"]
    assert run(line, capture_output=True).stdout == b",\n"
    assert (
        run(line, env={"SET": "a=b"}, env_pass=["MINE"], capture_output=True).stdout == b"1,a=b\n"
    )


def test_each_ending_is_told_apart(run):
    assert run(["sh", "-c", "exit 124"]).returncode == 124
    assert run(["sh", "-c", "kill -9 $$"]).returncode == -9
    with pytest.raises(subprocess.CalledProcessError):
        run(["false"], check=True)
    with pytest.raises(subprocess.TimeoutExpired) as late:
        run(["sh", "-c", "echo early; sleep 99"], timeout=0.5, capture_output=True)
    assert late.value.stdout == b"early\n"
    with pytest.raises(scr.CliOutputLimitError) as long:
        run(["yes"], max_stdout=4, capture_output=True)
    assert long.value.completed.stdout == b"y\ny\n"
    with pytest.raises(scr.CommandRefused) as missing:
        run(["no-such-program"], capture_output=True)
    assert missing.value.status == 127
    with pytest.raises(scr.CommandRefused, match="--raed"):
        run(["true"], raed=["."])
    with pytest.raises(TypeError, match="list"):
        run("ls -l")
    with pytest.raises(ValueError, match="NUL"):
        run(["echo", "a\0b"])


def test_a_report_longer_than_the_sockets_buffer_arrives(run):
    with pytest.raises(scr.CommandRefused) as caught:
        run(["true"], read="/" + "x" * 1_000_000)
    assert len(str(caught.value)) > 1_000_000


def test_every_flag_of_exec_is_a_keyword():
    shown = subprocess.check_output([launcher(), "exec", "-h"], text=True)
    flags = {
        name.replace("-", "_")
        for name in re.findall(r"^ +(?:-\w, )?--([\w-]+)", shown, re.MULTILINE)
    }
    for_a_shell = {"keep_fd", "report", "output_format", "allow_outside_cache_root", "help"}
    assert flags - for_a_shell == process.Options.__annotations__.keys() - {"env_pass"}


def test_popen_streams_and_signals():
    with process.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b"one\n")
        assert child.stdout.readline() == b"one\n" and child.poll() is None
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.01)
        child.terminate()
        assert child.wait() == child.report.returncode == -signal.SIGTERM


@pytest.mark.anyio
async def test_no_process_outlives_a_cancelled_task_or_its_program(marker):
    line = ["sh", "-c", "setsid sh -c 'sleep 99; :' $0 & yes | head -c1M; wait", marker]
    task = asyncio.create_task(process.run_async(line, capture_output=True))
    await eventually(lambda: survivors(marker) >= 2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await eventually(lambda: not survivors(marker))

    code = f"import safe_cli_runner as s; s.process.run({line}, capture_output=True)"
    owner = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
    await eventually(lambda: survivors(marker) >= 3)
    owner.kill()
    await owner.wait()
    await eventually(lambda: not survivors(marker))


def test_a_prepared_sandbox_is_used_once_and_only_while_it_is_current(monkeypatch, tmp_path):
    def run(change):
        with process.Prepared(env_pass=["WORD"], stdin=subprocess.PIPE, text=True) as prepared:
            change()
            done = prepared.run(["sh", "-c", "echo $WORD $(cat)"], input="two", check=True)
            with pytest.raises(ValueError, match="used"):
                prepared.run(["true"])
        return done.stdout, done.report.details["prepared"]

    monkeypatch.setenv("WORD", "one")
    assert run(lambda: None) == ("one two\n", True)
    assert run(lambda: monkeypatch.setenv("WORD", "new")) == ("new two\n", False)
    assert run(lambda: os.umask(os.umask(0o022) ^ 0o002)) == ("new two\n", False)
    assert run(lambda: monkeypatch.chdir(tmp_path)) == ("new two\n", False)
    os.umask(0o022)
    with process.Prepared() as unused, pytest.raises(ValueError, match="stdin"):
        unused.run(["cat"], input=b"lost")
    dropped = process.Prepared()._waiting
    assert dropped.returncode == 125


# It plants a file that git would obey, and writes more than any pipe holds.
PLANT = "setsid sh -c 'sleep 99; :' $0 & echo ../other > .git/commondir; touch ready; yes"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("one\n")
    git = "git init -q && git add . && git -c user.name=T -c user.email=t@t.test commit -qm First"
    subprocess.run(git, shell=True, check=True)
    return tmp_path


def is_cleaned_up(repository, marker):
    left = [path.name.split("-")[0] for path in repository.glob(".git/commondir*")]
    return left == ["commondir.blocked"] and not survivors(marker)


@pytest.mark.anyio
@pytest.mark.parametrize("way", ["kill", "drop", "cancel", "cancel again", "death"])
async def test_cancelling_runs_the_git_guards(way, repository, marker, caplog):
    line, is_ready = ["sh", "-c", PLANT, marker], (repository / "ready").exists
    if way in ("kill", "drop"):
        child = process.Popen(line, write=".", stdout=subprocess.PIPE)
        with child.stdout:
            await eventually(is_ready)
            if way == "kill":
                child.kill()
            else:
                del child
            assert is_cleaned_up(repository, marker)
    elif way == "death":
        code = f"import safe_cli_runner as s; s.process.run({line}, write='.', stdout=-3)"
        owner = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
        await eventually(is_ready)
        owner.kill()
        await owner.wait()
        await eventually(lambda: is_cleaned_up(repository, marker))
    else:
        run = process.run_async(line, write=".", input=bytes(1 << 20), capture_output=True)
        task = asyncio.create_task(run)
        await eventually(is_ready)
        while task.cancel() and way == "cancel again":
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert is_cleaned_up(repository, marker)
        del task, run
        await asyncio.sleep(0.05)
        gc.collect()
        assert not caplog.records


def test_a_killed_workspace_keeps_its_patch_and_applies_nothing(repository, tmp_path_factory):
    patch = tmp_path_factory.mktemp("out") / "patch"
    line = ["sh", "-c", "echo two > file; echo ready; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with process.Popen(line, repo=".", apply=True, patch=patch, **pipes) as child:
        assert child.stdout.readline() == b"ready\n"
        child.kill()
        assert "+two" in patch.read_text() and (repository / "file").read_text() == "one\n"
    assert (child.returncode, child.report.outcome) == (-signal.SIGKILL, "signaled")
