"""The Ollama provider against a real Ollama, which has a small model with a context of 256 tokens."""

import os
import subprocess

import pytest

from tests.models.calling import failing
from tests.support import programs
from tests.support.scratch import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.heavy, pytest.mark.timeout(600)]

SETTINGS = "PARAMETER num_ctx 256\nPARAMETER num_thread 1\n"
TOOLS_TEMPLATE = """TEMPLATE \"""{{ if .Tools }}Tools: {{ .Tools }}
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
\"""
"""
QUESTION = "What is the capital of France?"
WEATHER = {"name": "weather", "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}
both_ways = pytest.mark.parametrize("stream", [True, False])


@pytest.fixture(scope="module")
def ollama(tmp_path_factory, weights):
    program = programs.conda("ollama", "ollama=0.24.0=cpu*") / "ollama"
    home, url = tmp_path_factory.mktemp("ollama"), f"http://127.0.0.1:{free_port()}"
    env = {"PATH": os.defpath, "HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}

    def run(*words):
        return subprocess.run([program, *words], env=env, capture_output=True, text=True)

    with open(home / "log", "w") as log, subprocess.Popen([program, "serve"], env=env, stderr=log) as server:
        try:
            eventually(lambda: server.poll() is not None or run("list").returncode == 0, 120)
            for name, more in (("smol", ""), ("caller", TOOLS_TEMPLATE)):
                (home / name).write_text(f"FROM {weights}\n{SETTINGS}{more}")
                done = run("create", name, "-f", home / name)
                assert done.returncode == 0, done.stderr + (home / "log").read_text()[-2000:]
            yield url
        finally:
            server.terminate()


@pytest.fixture
def llm(make_llm, ollama):
    return make_llm({"ollama": {"base_url": ollama, "model": "smol", "embedding_model": "smol"}})


@both_ways
async def test_a_real_model_answers(llm, stream):
    answer = await llm.say(QUESTION, temperature=0, max_tokens=12, stream=stream)
    assert "Paris" in answer["text"] and answer["usage"]["input_tokens"] > 7
    cut = await llm.say(QUESTION, temperature=0, max_tokens=2, stream=stream)
    assert (cut["finish_reason"], cut["usage"]["output_tokens"]) == ("length", 2)


async def test_it_lists_embeds_and_names_what_it_lacks(llm):
    assert set((await llm.call("models"))["providers"][0]["models"]) == {"smol:latest", "caller:latest"}
    assert (await llm.call("health"))["healthy"]
    assert (await llm.call("embed", input=["a cat", "tax law"]))["dimensions"] == 576
    assert (await failing(llm.say(model="absent")))["code"] == "not_found"
    assert (await failing(llm.say(tools=[WEATHER])))["code"] == "unsupported"


@pytest.mark.parametrize(("kind", "path"), [("ollama", ""), ("openai", "/v1")])
async def test_a_text_beyond_the_context_is_refused_and_not_cut(make_llm, ollama, kind, path):
    llm = make_llm({"p": {"kind": kind, "base_url": ollama + path, "model": "smol", "embedding_model": "smol"}})
    long = "word " * 400
    for call in (llm.say(long), llm.say(long, stream=False), llm.call("embed", input=long)):
        assert (await failing(call))["code"] == "context_too_long"
    turns = [{"role": role, "content": "word " * 100} for role in ("user", "assistant", "user")]
    assert (await failing(llm.call("chat", messages=turns, max_tokens=1)))["code"] == "context_too_long"


@both_ways
async def test_a_tool_call_comes_and_its_answer_goes_back(llm, stream):
    call = {"name": "weather", "arguments": {"city": "Oslo"}}
    asked = {"model": "caller", "tools": [WEATHER], "temperature": 0, "stream": stream}
    answer = await llm.say(response_schema={"type": "object", "const": call}, **asked)  # a schema makes it write that
    [made] = answer["tool_calls"]
    assert made.items() >= call.items() and answer["finish_reason"] == "tool_call"
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [made]}]
    turns.append({"role": "tool", "tool_call_id": made["id"], "content": "rain " * 50})
    later = await llm.call("chat", messages=turns, max_tokens=1, **asked)
    assert later["usage"]["input_tokens"] > answer["usage"]["input_tokens"] + 50
