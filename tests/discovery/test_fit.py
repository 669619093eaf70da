"""Advice leaves out an entry that matches a task's words, but would not give what it asks for."""

import re

import pytest

from sutler.process.system_programs import Program
from tests.discovery.test_search import advice
from tests.discovery.test_verdicts import offered

pytestmark = pytest.mark.anyio


async def test_an_entry_that_works_in_place_is_not_offered_for_a_new_file(make_broker, context, monkeypatch):
    monkeypatch.setattr(Program, "find", lambda *_: "installed")
    broker, task = await make_broker(), "remove the GPS position from a.jpg"
    (context.project / "a.jpg").touch()
    names = offered(await advice(broker, context, f"{task}, and save it as b.jpg"))
    assert names and "sutler.starter/exiftool" not in names
    assert "sutler.starter/exiftool" in offered(await advice(broker, context, "read the EXIF metadata of a.jpg"))


async def test_a_video_is_compressed_by_an_entry_whose_result_plays_in_a_browser(make_broker, context):
    given = await advice(await make_broker(), context, "compress talk.mov to make it smaller")
    assert offered(given)[0] == "library:imageio-ffmpeg"


async def test_opening_a_text_file_or_a_folder_takes_no_parser(make_broker, context):
    broker = await make_broker()
    for task in ("read outline.md", "show the contents of notes.txt", "list the files in the project"):
        given = await advice(broker, context, task)
        assert given["verdict"] == "none" and "fs.read" in given["next"], task
    for task in ("read report.pdf", "list the files in backup.zip", "show sales.csv as a bar chart"):
        assert (await advice(broker, context, task))["candidates"], task


async def test_a_missing_program_is_named_when_nothing_else_does_the_job(make_broker, context, monkeypatch):
    monkeypatch.setattr(Program, "find", lambda *_: None)
    broker = await make_broker()
    for task in ("read the text of a.png with OCR", "OCR fax.tiff", "extract the text from the screenshot a.png"):
        given = await advice(broker, context, task)
        assert "Tesseract" in given["candidates"][0].get("lacks", "") and "owner" in given["next"], task
    assert offered(await advice(broker, context, "convert a.wav to a.mp3"))[0] == "library:imageio-ffmpeg"


async def test_a_job_goes_to_an_entry_that_has_its_very_action(make_broker, context):
    broker = await make_broker()
    for task, name in {
        "evaluate the integral of sin(x)/x between 0 and pi": "sympy",
        "perform a two-sample t-test": "scipy|statistics",
        "run a two-sided Welch t-test on trial.csv": "scipy|statistics",
        "read the text of fax.tiff with OCR": "pytesseract",
        "replace the old name in deck.pptx and save it as new.pptx": "python-pptx",
        "delete slide 3 of deck.pptx": "python-pptx",
        "convert logo.png to icon.ico": "pillow",
        "add an index on the orders table in shop.db": "sqlite-utils",
        "black out the names in form.pdf": "/pdf$",
        "redact the phone numbers in form.pdf": "/pdf$",
    }.items():
        assert re.search(name, offered(await advice(broker, context, task))[0]), task
