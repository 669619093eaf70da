"""What a registry entry says of itself never takes the place of the answer's own fields."""

import pytest

from sutler.broker.operations.describe import describe
from sutler.broker.operations.planning import request_for
from sutler.core.entry import Package
from sutler.core.errors import SutlerError

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("status", ["active", "deprecated", "deleted", "needs_approval"])
async def test_describing_an_entry_succeeds_whatever_its_status(agent, status):
    name = agent.publish(Package("npm", "tool", "1.0.0"), status=status)
    answer = await describe(agent.broker, agent.context, name)
    assert (answer["status"], answer.get("registry_status", "active")) == ("ok", status)


async def test_a_starter_is_described_only_at_the_version_that_the_catalog_knows(agent):
    version = (await describe(agent.broker, agent.context, "sutler.starter/time"))["version"]
    assert (await describe(agent.broker, agent.context, f"sutler.starter/time@{version}"))["status"] == "ok"
    with pytest.raises(SutlerError) as refused:
        await describe(agent.broker, agent.context, "sutler.starter/time@99.0")
    assert refused.value.code == "not_found" and version in refused.value.next


@pytest.mark.parametrize(
    ("name", "reads", "network"),
    [("memory", False, ()), ("wikipedia", False, ("*.wikipedia.org",)), ("fetch", False, ("*",)), ("git", True, ())],
)
async def test_a_starter_that_is_added_with_no_access_gets_only_what_it_needs(agent, name, reads, network):
    request = await request_for(agent.broker, agent.context, f"sutler.starter/{name}", None, {}, None)
    assert (bool(request.access.read), request.access.write, request.access.network) == (reads, (), network)
