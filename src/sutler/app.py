"""The only wiring. Rooms are imported and made on first use, so that a start costs little."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from os import environ
from typing import Any

from sutler.broker.broker import Broker
from sutler.broker.builtins import Builtins
from sutler.core.source import Connector
from sutler.core.tools import Group
from sutler.system.home import Home
from sutler.system.machine import Machine
from sutler.system.settings import load_settings

CONNECTORS = {
    "a2a": "connectors.a2a.connector:A2aConnector",
    "command": "connectors.command:CommandConnector",
    "openapi": "connectors.openapi.connector:OpenApiConnector",
    "package": "connectors.package:PackageConnector",
    "remote": "connectors.remote.connector:RemoteConnector",
    "ssh": "connectors.ssh:SshConnector",
    "url": "connectors.url:UrlConnector",
}


class App:
    def __init__(self, machine: Machine | None = None) -> None:
        if machine is None:
            home = Home.locate()
            machine = Machine(home, load_settings(home.config, environ))
        self.machine = machine
        self.broker = Broker(
            machine,
            Builtins(self._groups(), []),
            connector=cache(self._connector),
            guard=lambda: _load("guard.guard:Guard")(machine),
            discovery=lambda: _load("discovery.discovery:Discovery")(machine),
            listed_agents=lambda: _load("connectors.a2a.directory:listed_agents")(machine),
        )

    def serve_in_background(self) -> None:
        """Start what runs for as long as this process serves."""
        self.broker.tasks.start(self.broker.watch())

    async def close(self) -> None:
        try:
            await self.broker.close()
        finally:
            await self.machine.close()

    def _connector(self, kind: str) -> Connector:
        connector: Connector = _load(CONNECTORS[kind])(self.machine)
        return connector

    def _groups(self) -> dict[str, Callable[[], Group]]:
        machine = self.machine
        return {
            "results": lambda: _load("broker.results:Results")(self.broker.handles, machine.settings.max_result_chars),
        }


def _load(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(f"sutler.{module}"), name)
