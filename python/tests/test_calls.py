"""The runner's behaviour, with the real Claude Code on each tier."""

import asyncio
import functools

import pytest
import safe_cli_runner as scr
from conftest import KEY, configured, eventually, survivors, vendor

pytestmark = pytest.mark.anyio


@pytest.fixture(params=list(scr.Sandbox))
def config(request):
    return functools.partial(configured, sandbox=request.param)


async def test_an_answer_takes_one_request_with_no_tools(config):
    events, prompt = [], "/init @/etc/passwd é\u2028 $skill"
    result = await scr.run(prompt, system_prompt="Be brief.", config=config(audit=events.append))
    assert (result.content, result.input_tokens, result.output_tokens) == (
        "Hello from mock.",
        11,
        7,
    )
    assert result.sandbox is config().sandbox and not result.usage_estimated
    assert events == [result.audit] and result.audit.exit_code == 0 and result.duration_s > 0
    (call,) = vendor("calls")
    assert KEY in call["head"] and "tools" not in call["body"]
    assert repr(prompt) in repr(call["body"]) and "Be brief." in repr(call["body"])


async def test_deltas_come_before_the_answer_is_whole(config):
    vendor("held")
    items = []
    async for item in scr.stream([scr.Message("user", "Hi")], config=config()):
        items.append(item)
        vendor("release")
    assert [delta.text for delta in items[:-1]] == ["Hello", " from", " mock."]
    assert items[-1].content == "Hello from mock."


@pytest.mark.parametrize(
    ("reply", "kind", "code"),
    [
        ("401", scr.CliUnavailable, "auth_failed"),
        ("429", scr.CliUnavailable, "rate_limited"),
        ("500", scr.CliUnavailable, "server_error"),
        ("cut", scr.CliUnavailable, "stream_cut"),
        ("empty", scr.CliUnavailable, "empty_response"),
        ("tool", scr.LockdownViolation, "tool_use"),
    ],
)
async def test_each_failure_has_its_class_and_code(config, reply, kind, code):
    vendor(reply)
    with pytest.raises(kind) as caught:
        await scr.run("Hi", config=config())
    assert (caught.value.code, caught.value.status) == (
        code,
        int(reply) if reply.isdigit() else None,
    )


async def test_the_limits_hold(config):
    vendor("limit")
    result = await scr.run("Hi", config=config())
    assert result.truncated and result.warnings[0].code == "token_limit"
    with pytest.raises(scr.CliOutputLimitError):
        await scr.run("Hi", config=config(max_stdout_bytes=100))
    vendor("hang")
    with pytest.raises(scr.CliUnavailable) as caught:
        await scr.run("Hi", config=config(timeout_s=2))
    assert caught.value.code == "timeout"


async def test_cancelling_kills_the_sandbox_and_is_audited(config, marker):
    vendor("hang")
    events = []
    task = asyncio.create_task(scr.run("Hi", model=marker, config=config(audit=events.append)))
    await eventually(lambda: vendor("calls"))
    assert survivors(marker)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not survivors(marker) and [event.error for event in events] == ["cancelled"]


async def test_leaving_a_stream_kills_the_sandbox(config, marker):
    vendor("held")
    async for _ in scr.stream("Hi", model=marker, config=config()):
        assert survivors(marker)
        break
    await eventually(lambda: not survivors(marker))


async def test_a_warm_cli_is_not_used_after_a_change_of_key(config, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    runner = scr.Runner(config(warm=1, credential=scr.ApiKey()))
    await runner.warm_up()
    assert (await runner.run("Hi")).audit.warm == (config().sandbox is not scr.Sandbox.FLAGS)
    await runner.warm_up()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-another-made-up-key")
    assert not (await runner.run("Hi")).audit.warm
    assert [KEY in call["head"] for call in vendor("calls")] == [True, False]
