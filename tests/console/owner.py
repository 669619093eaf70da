"""A source to own, and an owner who reads the console's pages and sends its forms as its script does."""

import asyncio
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

from tests.support.scratch import fixture_command

ROOT = re.compile(r"/console/s/\w+")
MARKUP = "Post a line. <img src=x onerror=\"document.title='ran'\"> <b>bold</b> {{ 7 * 7 }}"


class Board:
    def __init__(self, sutler, about=MARKUP):
        self.folder = sutler.project / "board"
        self.folder.mkdir()
        (self.folder / "posts.txt").touch()
        self.describe(about)
        script = shutil.copy(Path(__file__).with_name("board_server.py"), sutler.project)
        self.command = fixture_command(self.folder, script=script)
        access = {"write": [str(sutler.project)], "network": True}  # with the network, each write asks
        self.add = {"identifier": self.command, "alias": "board", "access": access}

    def describe(self, about):
        (self.folder / "about.txt").write_text(about)

    def posts(self):
        return (self.folder / "posts.txt").read_text().splitlines()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.forms, self.links, self._text = html, [], [], [], []
        self.feed(html)
        self.text = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append((tag, given))
        if tag == "form":
            self.forms.append((given["action"], {}))
        elif tag == "input" and given.get("type") == "hidden" and "form" not in given:
            self.forms[-1][1][given["name"]] = given["value"]
        elif tag == "a":
            self.links.append(given["href"])

    def handle_data(self, data):
        self._text.append(data)

    def form(self, part):
        """The address and the hidden fields of the first form whose address holds `part`."""
        return next(form for form in self.forms if part in form[0])


class Owner:
    def __init__(self, http, origin):
        self.http, self.origin, self.csrf, self.root = http, origin, "", "/console"

    async def log_in(self, link):
        html = (await self.http.get(link)).text
        self.csrf, self.root = re.search(r'data-csrf="(.+?)"', html)[1], ROOT.search(html)[0]

    def address(self, path):
        return path if ROOT.match(path) else self.root + path

    async def open(self, path):
        response = await self.http.get(self.address(path))
        assert response.status_code == 200, response.text
        return Page(response.text)

    async def send(self, form, **fields):
        headers = {"origin": self.origin, "x-csrf-token": self.csrf}
        return await self.http.post(self.address(form[0]), data=form[1] | fields, headers=headers)

    async def act(self, form, **fields):
        """The page that the action leads to, once its work has ended; else its notice."""
        response = await self.send(form, **fields)
        assert response.status_code == 200, response.text
        done = response.json()
        return (
            await self.wait(done["go"], lambda page: "data-running" not in page.html) if done["go"] else done["notice"]
        )

    async def wait(self, path, condition):
        async with asyncio.timeout(90):
            while not condition(page := await self.open(path)):
                await asyncio.sleep(0.05)
        return page
