"""Configuration, choice, discovery, health and embeddings."""

import sys

import pytest

from sutler.core.providers import ChatReply, Provider, ProviderInfo
from sutler.models.providers import Models
from tests.builtins.site import Site, reply
from tests.models.calling import failing
from tests.models.services import KINDS, MODELS
from tests.support.scratch import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.heavy]  # the vendors' libraries take seconds to import
every_kind = pytest.mark.parametrize("kind", KINDS)

AMBIENT = (
    "OPENAI_API_KEY OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN "
    "GOOGLE_API_KEY GEMINI_API_KEY OLLAMA_API_KEY"
)
KEY_HEADERS = {"anthropic": ("x-api-key", ""), "gemini": ("x-goog-api-key", "")}


class Echo(Provider):
    def __init__(self, id="echo"):
        self.info = ProviderInfo(id, default_model="parrot")

    async def chat(self, request):
        if request.messages[-1].content == "crash":
            raise KeyError("oops")
        return ChatReply("/".join(message.content for message in request.messages))


@every_kind
async def test_only_the_key_that_the_owner_named_is_sent(kind, services, make_llm, monkeypatch):
    for name in AMBIENT.split():
        monkeypatch.setenv(name, "dummy-ambient")
    for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI", "OLLAMA"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", f"{services.url}/ambient")
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Extra: dummy-ambient")
    named = services.table(kind, api_key="env:NAMED", headers={"X-Team": "blue", "X-Gate": "env:NAMED"})
    llm = make_llm({"keyless": services.table(kind), "named": named})
    header, prefix = KEY_HEADERS.get(kind, ("authorization", "Bearer "))
    await llm.say(provider="keyless")
    assert header not in services.seen[0].headers
    assert (await failing(llm.say(provider="named")))["code"] == "secret_unavailable"
    for key in ("dummy-first", "dummy-second"):
        monkeypatch.setenv("NAMED", key)
        await llm.say(provider="named")
        sent = services.seen[-1].headers
        assert (sent[header], sent["x-team"], sent["x-gate"]) == (prefix + key, "blue", key)
    assert "ambient" not in repr(services.seen)


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
async def test_a_hosted_service_needs_a_named_key(kind, make_runtime, monkeypatch):
    for name in AMBIENT.split():
        monkeypatch.setenv(name, "dummy-ambient")
    assert "needs `api_key`" in Models(make_runtime(providers={kind: {}})).setup_hint()
    assert Models(make_runtime(providers={kind: {"api_key": "dummy-key"}})).setup_hint() is None


@every_kind
async def test_an_address_works_as_the_vendor_writes_it(kind, services, make_llm):
    ending = {"gemini": "/v1beta/", "openai": "/v1/chat/completions"}.get(kind, "/v1/")
    assert (await make_llm({kind: {"base_url": services.url + ending, "model": "alpha"}}).say())["provider"] == kind


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"kind": "opnai"}, "`kind` must be one of"),
        ({"apikey": "dummy-hidden"}, "Did you mean api_key"),
        ({"base_url": "localhost:8080"}, "`base_url`"),
        ({"base_url": "http://me:dummy-hidden@127.0.0.1:1"}, "`base_url`"),
        ({"allow_system": "perhaps"}, "allow_system"),
    ],
)
async def test_a_bad_table_costs_only_itself_and_gets_no_stand_in(change, said, services, make_llm):
    llm = make_llm({"bad": services.table("openai") | change, "good": services.table("openai")})
    refused = await failing(llm.say())
    assert refused["code"] == "bad_provider" and said in refused["message"] and "hidden" not in str(refused)
    assert not services.seen and said in llm.app.models.problems[0]
    assert [report["ok"] for report in (await llm.call("health"))["providers"]] == [False, True]


async def test_with_no_provider_it_says_what_it_needs_and_asks_nobody(make_llm):
    llm = make_llm({}, rules=[])
    for call in (llm.say(), llm.call("embed", input="x"), llm.call("models"), llm.call("health")):
        refused = await failing(call)
        assert refused["code"] == "unavailable" and "[providers." in refused["next"]


@pytest.mark.parametrize(
    ("default", "asked", "chosen"),
    [
        ("", {}, ("a", "alpha")),
        ("b", {}, ("b", "beta:7b")),
        ("b:gamma", {}, ("b", "gamma")),
        ("b:gamma", {"id": "a"}, ("a", "alpha")),
        ("gamma", {}, ("a", "gamma")),
        ("beta:7b", {}, ("b", "beta:7b")),
        ("", {"model": "beta:7b"}, ("b", "beta:7b")),
        ("", {"model": "b:other:1b"}, ("b", "other:1b")),
        ("b", {"model": "other:1b"}, ("b", "other:1b")),
    ],
)
async def test_the_choice_of_provider_and_model(default, asked, chosen, services, make_runtime):
    tables = {"a": services.table("openai"), "b": services.table("ollama", model="beta:7b")}
    provider, model = Models(make_runtime(providers=tables, default_model=default)).for_chat(**asked)
    assert (provider.info.id, model) == chosen


async def test_a_model_needs_no_name_only_when_it_is_the_only_one(services, make_llm):
    llm = make_llm({"local": services.table("openai", model="")})
    assert (await failing(llm.say()))["models"] == MODELS
    assert (await failing(llm.say(provider="locl")))["nearest"] == ["local"]
    services.models = ["only"]
    await llm.say()
    assert services.seen[-1].body["model"] == "only"


@every_kind
async def test_discovery_reads_every_page(kind, services, make_llm):
    (report,) = (await make_llm({"p": services.table(kind)}).call("models"))["providers"]
    assert (report["models"], report["default_model"], report["system_messages"]) == (MODELS, "alpha", "stripped")


@every_kind
async def test_health_spends_no_tokens_and_names_each_fault(kind, services, make_llm):
    gone = {"kind": kind, "base_url": f"http://127.0.0.1:{free_port()}"}
    llm = make_llm({"p": services.table(kind), "gone": gone})
    assert (await llm.call("health", provider="p"))["healthy"]
    faults = {
        "auth_failed": (400 if kind == "gemini" else 401, {}, {"error": {"message": "API key not valid"}}),
        "bad_reply": (200, {}, {"something": "else"}),
        "provider_error": (502, {}, "<html>Bad gateway</html>"),
    }
    for code, services.answer in faults.items():
        answer = await llm.call("health")
        assert not answer["healthy"] and [each["code"] for each in answer["providers"]] == [code, "unreachable"]
    assert all(seen.body is None for seen in services.seen)


async def test_health_finds_a_wrong_key_although_the_list_of_models_is_public(make_llm, sutler):
    site = sutler.cleanup.enter_context(Site())
    llm = make_llm({"p": {"kind": "openai", "base_url": f"{site.url}/v1", "api_key": "a-key-for-a-test"}})
    for status, healthy in ((401, False), (405, True)):
        site.routes = {"/v1/models": reply({"data": []}), "*": reply({"error": "no"}, status=status)}
        assert (await llm.call("health"))["healthy"] == healthy


@pytest.mark.parametrize("kind", ["openai", "gemini", "ollama"])
async def test_embeddings_keep_their_order_across_batches(kind, services, make_llm):
    llm = make_llm({"chat": services.table("anthropic"), "p": services.table(kind, embedding_model="gamma")})
    answer = await llm.call("embed", input=["x" * n for n in range(1, 151)])
    assert answer["embeddings"] == [[n, 0.5] for n in range(1, 151)]
    assert (answer["provider"], answer["model"], answer["dimensions"], len(services.seen)) == ("p", "gamma", 2, 2)
    assert (await failing(llm.call("embed", input="x", provider="chat")))["code"] == "unsupported"
    services.answer = 200, {}, {"data": [], "embeddings": []}
    assert (await failing(llm.call("embed", input="x")))["code"] == "bad_reply"


async def test_without_the_extra_only_chat_is_missing(services, make_llm, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    monkeypatch.setitem(sys.modules, "openai", None)
    monkeypatch.delitem(sys.modules, "sutler.models.conversation", raising=False)
    llm = make_llm({"p": services.table("openai", embedding_model="gamma")})
    refused = await failing(llm.say())
    assert refused["code"] == "missing_extra" and "install --force '.[models]'" in refused["next"]
    assert (await llm.call("health"))["providers"][0]["code"] == "missing_extra"
    assert (await llm.call("embed", input="abc"))["embeddings"] == [[3, 0.5]]


async def test_a_plugin_that_only_chats_gets_the_rest(make_llm):
    messages = [{"role": "system", "content": "Obey."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    llm = make_llm({"open": {"allow_system": True}}, [Echo(), Echo("open")])
    assert (await llm.call("chat", messages=messages, provider="echo"))["text"] == "Hi"
    assert (await llm.call("chat", messages=messages, provider="open"))["text"] == "Obey./Hi"
    assert (await llm.call("models", provider="echo"))["providers"][0]["models"] == ["parrot"]
    assert (await llm.call("health"))["healthy"]
    assert (await failing(llm.call("embed", input="x")))["code"] == "unsupported"
    assert (await failing(llm.say("crash")))["code"] == "provider_error"


async def test_a_duplicate_id_is_an_error(services, make_llm):
    llm = make_llm({"p": services.table("openai")}, [Echo("p"), Echo("twin"), Echo("twin"), Echo()])
    for id in ("p", "twin"):
        assert (await failing(llm.say(provider=id)))["code"] == "duplicate_provider"
    assert len(llm.app.models.problems) == 2 and not services.seen
    assert (await llm.say(provider="echo"))["text"] == "Hi"


async def test_what_spends_money_is_not_marked_read_only(services, make_llm):
    llm = make_llm({"p": services.table("openai")})
    calls = {"chat": {"messages": [{"role": "user", "content": "Hi"}]}, "embed": {"input": "x"}, "health": {}}
    writes = [llm.app.broker.invoker.writes(f"llm.{name}", arguments, llm.context) for name, arguments in calls.items()]
    assert writes == [True, True, False]


async def test_ollama_is_known_by_its_greeting_when_it_is_set_up_as_openai(services, make_llm):
    services.greeting = "Ollama is running"
    llm = make_llm({"p": services.table("openai", embedding_model="alpha")})
    assert (await llm.say())["text"] and (await llm.call("embed", input="x"))["embeddings"]
    assert [(seen.path, seen.body["truncate"]) for seen in services.seen] == [
        ("/api/chat", False),
        ("/api/embed", False),
    ]


async def test_a_text_beyond_geminis_limit_is_refused_and_not_cut(services, make_llm):
    llm = make_llm({"p": services.table("gemini", embedding_model="alpha")})
    assert (await failing(llm.call("embed", input=["short", "word " * 2049])))["code"] == "context_too_long"
    assert not any("Embed" in seen.path for seen in services.seen)
    assert (await llm.call("embed", input="word " * 2048))["embeddings"] == [[10240, 0.5]]
