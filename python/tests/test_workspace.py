"""The kept workspaces."""

import os
import pathlib
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import safe_cli_runner as scr
from conftest import configured, vendor
from safe_cli_runner import WorkspaceError, process, workspace

COMMIT = "git -c user.name=a -c user.email=a@example.test commit -qm"


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    top = tmp_path / "repo"
    top.mkdir()
    monkeypatch.chdir(top)
    (top / "a").write_text("one\n")
    (top / ".gitignore").write_text("out\n")
    subprocess.run(f"git init -q && git add -A && {COMMIT} First", shell=True, check=True)
    return top


def run(line, **options):
    done = process.run(["sh", "-ec", line], policy="git", check=True, **options)
    return done.report.details["workspace"]["id"]


def failure(function, *args, **options):
    with pytest.raises(WorkspaceError) as raised:
        function(*args, **options)
    return raised.value.code


def test_a_workspace_is_listed_read_applied_undone_and_removed(repo):
    kept = run(
        rf"printf '\377\n' >a; touch out; git add a; git switch -qc fix; {COMMIT} 2", repo="."
    )
    assert run("touch .envrc", workspace=kept) == kept
    (summary,) = workspace.list()
    assert (summary.id, summary.state, summary.pending) == (kept, "pending", 3)
    assert (summary.program, summary.repository) == ("sh", str(repo))
    assert abs(datetime.now(UTC) - summary.last_used) < timedelta(hours=1)
    assert f"refs/safe-cli/{kept}/heads/fix" in [ref.name for ref in summary.refs]

    diff = workspace.diff(kept)
    assert b"-one\n+\xff\n" in diff.patch and diff.changes == workspace.changes(kept)
    assert workspace.Change("out", "ignored", None, 0o100644, False) in diff.changes

    outcome = workspace.apply(kept, skip_ignored=True)
    assert (outcome.changed_files, outcome.autorun, outcome.pending) == (("a",), (".envrc",), 2)
    assert (repo / "a").read_bytes() == b"\xff\n"
    assert sorted(workspace.apply(kept, autorun=True).changed_files) == [".envrc", "out"]
    workspace.undo(kept)
    assert workspace.undo(kept).changed_files == ("a",)
    assert (repo / "a").read_text() == "one\n" and not (repo / "out").exists()
    assert workspace.remove(kept) == workspace.Removed(kept, summary.refs, None)
    assert workspace.list() == ()


def test_failures_have_codes_and_force_overrides_them(repo):
    kept = run("echo two >a", repo=".")
    assert failure(workspace.apply, "--force") == "not_found"
    assert failure(workspace.list, config="absent.json") == "failed"
    with pytest.raises(TypeError, match="skip_ignore"):
        workspace.apply(kept, skip_ignore=True)

    (repo / "a").write_text("mine\n")
    assert failure(workspace.apply, kept) == "failed"
    workspace.apply(kept, force=True)
    assert failure(workspace.remove, kept) == "only_copy"
    (repo / "a").write_text("later\n")
    assert failure(workspace.undo, kept) == "failed"
    workspace.undo(kept, force=True)
    assert (repo / "a").read_text() == "mine\n"
    workspace.remove(kept, force=True)


def test_apply_autorun_brings_what_apply_leaves(repo):
    run("touch .envrc b", repo=".", apply=True)
    assert (repo / "b").exists() and not (repo / ".envrc").exists()
    run("touch .envrc", repo=".", apply_autorun=True)
    assert (repo / ".envrc").exists()


@pytest.mark.anyio
async def test_an_agent_goes_on_in_a_kept_workspace(repo):
    kept = run("echo two >a", repo=".")
    vendor("shell", "cp a out; cp a .envrc")
    agent = scr.Agent(workspace=kept, apply=True)
    work = (await scr.run("Go.", agent=agent, config=configured())).work
    assert (work.id, work.ignored_files, work.withheld) == (kept, ("out",), (".envrc",))
    assert (repo / "out").read_text() == "two\n" and not (repo / ".envrc").exists()
    await scr.run("Go.", agent=scr.Agent(workspace=kept, apply_autorun=True), config=configured())
    assert (repo / ".envrc").read_text() == "two\n"


def test_ctrl_c_does_not_stop_an_apply_halfway(repo):
    kept = run("mkdir many; cd many; seq 2000 | xargs touch", repo=".")
    code = f"from safe_cli_runner import workspace; workspace.apply({kept!r}); input()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}

    def take_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [sys.executable, "-c", code],
        process_group=0,
        preexec_fn=take_ctrl_c,  # noqa: PLW1509
        **pipes,
    ) as caller:
        while not pathlib.Path("many").exists():
            assert caller.poll() is None
        os.killpg(caller.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in caller.communicate()[1]
    assert len(os.listdir("many")) == 2000
