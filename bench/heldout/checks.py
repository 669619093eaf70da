# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = [
#     "duckdb==2.0.1", "numpy==2.4.6", "openpyxl==3.1.5", "pillow==13.0.0", "python-docx==1.2.0",
#     "python-pptx==1.0.2", "reportlab==5.2.0", "formulas==1.3.4", "icalendar==7.3.3", "pypdfium2==5.16.1",
#     "rapidocr-onnxruntime==1.4.4", "scipy==1.17.1", "shapely==2.2.0", "tzdata==2026.6",
# ]
# ///
"""Exit 0 only if an offline need was met: checks.py ID FOLDER [ANSWER].

The function named after a need gets the path of its output file, or else the text of the answer. Expected values come
from the seeded data in inputs.py, never from the folder, which the agent may have changed.
"""

import argparse
import csv
import io
import json
import math
import re
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter, defaultdict
from contextlib import closing, suppress
from datetime import datetime
from functools import cache
from itertools import combinations, product
from pathlib import Path
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import docx
import icalendar
import inputs
import numpy as np
import openpyxl
import pptx
import pypdfium2
import shapely
from PIL import Image, ImageOps
from scipy import ndimage, optimize

MOST_NUMBERS = 60  # an answer with more is a dump of the data, not a short answer


class NotDoneError(Exception):
    """The job was not done; the message says what is wrong."""


def expect(condition, problem):
    if not condition:
        raise NotDoneError(problem)


def squash(text):
    """Drop case, spacing and punctuation, which vary in extracted text, and join I and l, which OCR confuses."""
    return re.sub(r"[\W_]", "", str(text).lower()).replace("l", "i")


def expect_text(text, phrases):
    for phrase in phrases:
        expect(squash(phrase) in squash(text), f"missing: {phrase}")


def expect_no_text(text, phrases):
    for phrase in phrases:
        expect(squash(phrase) not in squash(text), f"should not be there: {phrase}")


def numbers(text):
    text = re.sub(r"(?<=\d)[,\u202f](?=\d{3}\b)", "", text.replace("\u2212", "-"))
    text = re.sub(r"\s*[x*\u00d7]\s*10\^", "e", text)
    return [float(found) for found in re.findall(r"(?:(?<!\w)-)?\d*\.?\d+(?:[eE][-+]?\d+)?", text)]


def expect_number(answer, value, tolerance=0.005):
    found = numbers(answer)
    expect(len(found) <= MOST_NUMBERS, "the answer holds too many numbers")
    expect(any(abs(number - value) <= tolerance for number in found), f"the answer lacks {value}")


def expect_winner(answer, scores, tolerance, pick=max):
    """The first candidate that the answer names must have the best score, and that score must be given."""
    best, text = pick(scores, key=scores.get), squash(answer)
    named = sorted((name for name in scores if squash(name) in text), key=lambda name: text.index(squash(name)))
    expect(named[:1] == [best], f"the answer does not lead with {best}")
    expect_number(answer, scores[best], tolerance)


def expect_date(answer, day, month, month_number):
    name = month[:3]
    forms = rf"\b{day}(th)?( of)?[ -]{name}|{name}\w*\.? +{day}(?!\d)|\b0?{month_number}[-/]{day}(?!\d)"
    expect(re.search(rf"{forms}|\b{day}[./]0?{month_number}\b", answer, re.I), f"the answer lacks {day} {month}")


def totals(pairs):
    sums = Counter()
    for key, value in pairs:
        sums[key] += value
    return sums


def picture(path, kind):
    """Open an image upright, with any transparency laid on white."""
    image = Image.open(path)
    expect(image.format == kind, f"not a {kind} file")
    image = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def expect_alike(image, original):
    expect(math.isclose(image.width / image.height, original.width / original.height, rel_tol=0.02), "wrong shape")
    first, second = (np.asarray(each.convert("L").resize((96, 96)), float).ravel() for each in (image, original))
    expect(first.std() > 0 and np.corrcoef(first, second)[0, 1] > 0.9, "the picture differs from the original")


def read_lines(image):
    """Each line of text in an image, with its corners."""
    from rapidocr_onnxruntime import RapidOCR  # slow to import, and few checks need it

    found, _ = RapidOCR()(image.convert("RGB"), use_cls=False)
    return [(text, np.array(corners)) for corners, text, _ in found or []]


def joined(lines):
    return " ".join(text for text, _ in lines)


def centre(lines, label):
    matches = [(len(text), corners) for text, corners in lines if squash(label) in squash(text)]
    expect(matches, f"missing label: {label}")
    return min(matches, key=lambda match: match[0])[1].mean(0)


def ink(image, contrast):
    """The pixels that differ from the commonest colour."""
    background = max(image.getcolors(image.width * image.height))[1]
    return np.abs(np.asarray(image, int) - background).max(2) > contrast


def regions(mask):
    return ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])


def opened(mask, size):
    return ndimage.maximum_filter(ndimage.minimum_filter(mask, size), size)


def pdf_texts(path, password=None):
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path, password)]


def pdf_pictures(path):
    return [page.render(scale=2).to_pil() for page in pypdfium2.PdfDocument(path)]


def xml_text(element):
    return "".join(node.text or "" for node in element.iter("{*}t"))


def probe(path):
    command = ["ffprobe", "-v", "error", "-show_streams", "-show_format", "-of", "json", path]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def sound(path):
    channels = next((stream["channels"] for stream in probe(path)["streams"] if "channels" in stream), 0)
    expect(channels, "no sound")
    data = inputs.ffmpeg("-i", path, "-ar", str(inputs.RATE), "-f", "f32le", "-")
    return np.frombuffer(data, "<f4").reshape(-1, channels)


def expect_notes(samples, pitches):
    expect(abs(len(samples) / inputs.RATE - len(pitches)) < 0.5, "the sound has the wrong length")
    for second, pitch in enumerate(pitches):
        start = int((second + 0.25) * inputs.RATE)
        heard = 2 * np.abs(np.fft.rfft(samples[start : start + inputs.RATE // 2, 0])).argmax()
        expect(abs(heard - pitch) < 5, f"wrong sound in second {second}")


def expect_footage(path):
    data = inputs.ffmpeg("-i", path, "-vf", "fps=10,scale=320:180", "-pix_fmt", "gray", "-f", "rawvideo", "-")
    frames = np.frombuffer(data, "uint8").reshape(-1, 180, 320)
    expect(abs(len(frames) / 10 - inputs.VIDEO_SECONDS) <= 0.4, "the footage has the wrong length")
    times = (frames[:, 8] > 128).mean(1) * inputs.VIDEO_SECONDS
    expect(np.abs(times - np.linspace(0, inputs.VIDEO_SECONDS, len(frames))).max() < 0.5, "wrong part of the video")
    expect_alike(Image.fromarray(frames[len(frames) // 2, 20:140]), inputs.photo(960, 540).crop((0, 60, 960, 420)))


def csv_rows(path):
    return [row for row in csv.reader(io.StringIO(path.read_text("utf-8-sig"))) if row]


def expect_rows(path, wanted):
    """The file must hold these rows of a label and numbers, in any order, with or without a header."""
    rows = csv_rows(path)
    rows = rows[1:] if rows and not numbers(rows[0][-1]) else rows
    found = [(squash(label), [round(n, 2) for cell in cells for n in numbers(cell)]) for label, *cells in rows]
    wanted = [(squash(label), [round(float(cell), 2) for cell in cells]) for label, *cells in wanted]
    expect(sorted(found) == sorted(wanted), "the rows differ")


def expect_pages(texts, wanted):
    expect(len(texts) == len(wanted), "wrong number of pages")
    for text, phrases in zip(texts, wanted, strict=True):
        expect_text(text, phrases)


def coloured(image):
    return np.ptp(np.asarray(image.convert("RGB")), axis=2) > 40


# Documents


def doc_01(path):
    text = path.read_text("utf-8-sig")
    expect_text(text, inputs.HANDBOOK.values())
    for title in inputs.HANDBOOK:
        expect(re.search(rf"^#+ .*{title}|^{title}\n[=-]+$", text, re.M), f"no heading: {title}")
    for item in inputs.EQUIPMENT:
        expect(re.search(rf"^\s*[-*+]\s+{item}", text, re.M), f"no bullet: {item}")
    for kind, days in inputs.LEAVE[1:]:
        expect(re.search(rf"{kind}(\s*\|\s*| {{2,}}|</td>\s*<td[^>]*>){days}\b", text), f"no table row: {kind}")


def doc_02(path):
    body = docx.Document(path).element
    expect(not list(body.iter("{*}ins", "{*}del", "{*}delText")), "tracked changes are left")
    expect_text(xml_text(body), ["Supply agreement", *(start + new + end for start, _, new, end in inputs.CHANGES)])


def doc_03(path):
    expect_pages(pdf_texts(path), [[*page, "Friends of Alder Valley"] for page in inputs.NEWS.items()])
    expect(coloured(pdf_pictures(path)[1]).mean() > 0.08, "the photo is missing")


# PDF


def pdf_01(path):
    expect_pages(pdf_texts(path), [[title] for title in inputs.AGENDA])
    for number, page in enumerate(pypdfium2.PdfDocument(path), 1):
        foot = page.get_textpage().get_text_bounded(top=page.get_height() / 5)
        expect_text(foot, [f"Page {number} of {len(inputs.AGENDA)}"])


def pdf_02(path):
    with suppress(pypdfium2.PdfiumError):
        pypdfium2.PdfDocument(path)
        raise NotDoneError("it opens without a password")
    expect_pages(pdf_texts(path, "maple-Otter-92"), [[title] for title in inputs.TAX])


def pdf_03(path):
    expect(path.stat().st_size < 2**20, "too large")
    expect_pages(pdf_texts(path), [[title] for title in inputs.WORKS])
    for seed, page in enumerate(pdf_pictures(path)):
        expect_alike(page.crop((120, page.height - 1440, 1080, page.height - 800)), inputs.photo(1800, 1200, seed))


def pdf_04(answer):
    for clause, limit in inputs.AMENDED.items():
        expect_number(answer, clause)
        expect_number(answer, limit)


# Slides


def slides_01(path):
    slides = list(pptx.Presentation(path).slides)
    expect_pages([xml_text(slide.element) for slide in slides], [*inputs.REVIEW, ["Tickets closed"]])
    charts = [shape.chart for shape in slides[-1].shapes if getattr(shape, "has_chart", False)]
    expect(charts and "COLUMN" in charts[0].chart_type.name, "no editable column chart")
    plot = charts[0].plots[0]
    expect(dict(zip(plot.categories, plot.series[0].values, strict=False)) == inputs.CLOSED, "wrong data in the chart")


def slides_02(path):
    image = picture(path, "PNG")
    expect(abs(image.width - 1920) <= 1 and abs(image.height - 1440) <= 4, "wrong size")
    text = joined(read_lines(image))
    expect_text(text, inputs.LAUNCH[2])
    expect_no_text(text, [inputs.LAUNCH[index][0] for index in (0, 1, 3)])


# Spreadsheets


def calculate(book):
    """The value of every cell, by its upper-case sheet name and its address."""
    import formulas  # slow to import, and one check needs it

    with tempfile.TemporaryDirectory() as folder:
        book.save(f"{folder}/book.xlsx")
        cells = formulas.ExcelModel().loads(f"{folder}/book.xlsx").finish().calculate()
    return {
        str(key).split("]")[-1].replace("'", ""): cell.value[0, 0] for key, cell in cells.items() if "!" in str(key)
    }


def sheet_01(path):
    book, rows = openpyxl.load_workbook(path), inputs.purchases()
    expect("Orders" in book and "Prices" in book, "a sheet is missing")
    expect([row[:3] for row in book["Orders"].values][1 : len(rows) + 1] == rows, "the orders changed")
    column = next((cell.column_letter for cell in book["Orders"][1] if squash(cell.value) == "cost"), None)
    expect(column, "no Cost column")
    book["Prices"]["B3"] = 70  # the costs must follow an edit
    values, prices = calculate(book), inputs.PRICES | {"Toner": 70}
    for row, (_, item, quantity) in enumerate(rows, 2):
        expect_number(str(values.get(f"ORDERS!{column}{row}")), quantity * prices[item])


def sheet_02(answer):
    customers = 420
    for month in range(24):
        customers = customers * (1 - 0.045) + 55 * 1.04**month
    expect_number(answer, customers * 39, 1)


def sheet_03(path):
    book, rows = openpyxl.load_workbook(path), inputs.hours()
    for project in {row[2] for row in rows}:
        expect(project in book, f"no tab for {project}")
        header, *found = (row[:4] for row in book[project].values if row[1])
        expect(header == inputs.HOURS_HEADER, f"{project} lacks the header")
        found = [(str(day)[:10], *rest) for day, *rest in found]
        expect(Counter(found) == Counter(row for row in rows if row[2] == project), f"wrong rows for {project}")


# Images and OCR


def image_01(path):
    image = picture(path, "PNG")
    expect(image.size == (400, 400), "wrong size")
    alpha = np.asarray(Image.open(path).convert("RGBA"))[..., 3]
    radius = np.hypot(*(np.indices(alpha.shape) - 199.5))
    expect(alpha[radius > 205].max() < 20 and alpha[radius < 192].min() > 235, "not a circle on a clear background")
    square = inputs.photo(1500, 1000).crop((250, 0, 1250, 1000)).resize((400, 400))
    expect(np.abs(np.asarray(image, int) - square)[radius < 190].mean() < 6, "not the centre square")


def image_02(path):
    image, original = picture(path, "JPEG"), inputs.photo(1600, 1000)
    expect(image.size == original.size, "wrong size")
    changed = opened(np.abs(np.asarray(image, int) - original).max(2) > 35, 5)
    ys, xs = changed.nonzero()
    expect(len(xs) and xs.min() > 1100 and ys.min() > 700, "only the bottom right corner should change")
    expect(190 < np.ptp(xs) < 290 and 1.7 < np.ptp(xs) / np.ptp(ys) < 2.3, "the logo has the wrong size")
    expect(len(xs) < 0.9 * np.ptp(xs) * np.ptp(ys), "the logo lost its transparency")
    red, green, _ = np.median(np.asarray(image)[changed], axis=0)
    expect(red > green, "that is not the logo")


def image_03(path):
    image = picture(path, "JPEG")
    expect(1.9 < image.width / image.height < 2.6, "not three across and two down")
    for index, colour in enumerate(inputs.SHOTS):
        x, y = image.width * (index % 3 * 2 + 1) // 6, image.height * (index // 3 * 2 + 1) // 4
        expect(np.abs(np.subtract(image.getpixel((x, y)), colour)).max() < 30, f"picture {index + 1} is out of place")


def ocr_01(path):
    expect_rows(path, inputs.STOCK[1:])


def ocr_02(answer):
    expect_text(answer, ["748263"])
    expect_date(answer, 23, "October", 10)


# Audio and video


def audio_01(path):
    expect(probe(path)["format"]["format_name"] == "wav", "not a WAV file")
    samples = sound(path)
    loud = ndimage.maximum_filter1d(np.abs(samples[:, 0]), inputs.RATE // 50) > 0.005
    expect((~loud).sum() < 2.1 * inputs.RATE, "long gaps are left")
    expect_notes(samples[loud], inputs.pitches(12))


def audio_02(path):
    facts = probe(path)["format"]
    expect(facts["format_name"] == "mp3", "not an MP3 file")
    tags = {key.lower(): value for key, value in facts.get("tags", {}).items()}
    expect((tags.get("title"), tags.get("artist")) == ("Night Trains", "Slow Radio"), "wrong tags")
    expect_notes(sound(path), inputs.pitches(14))


def video_01(path):
    expect_footage(path)
    expect_notes(sound(path), [120] * inputs.VIDEO_SECONDS)
    for start, caption in inputs.CAPTIONS.items():
        frame = inputs.ffmpeg("-ss", str(start + 1.5), "-i", path, "-frames:v", "1", "-c:v", "png", "-f", "image2", "-")
        text = joined(read_lines(Image.open(io.BytesIO(frame))))
        expect_text(text, [caption])
        expect_no_text(text, set(inputs.CAPTIONS.values()) - {caption})


def video_02(path):
    expect_footage(path)
    samples = sound(path)
    expect_notes(samples, inputs.pitches(20)[: inputs.VIDEO_SECONDS])
    spectrum = np.abs(np.fft.rfft(samples[: 5 * inputs.RATE, 0]))
    expect(spectrum[5 * 120] < spectrum.max() / 10, "the hum is still there")


# Diagrams and charts


def read_diagram(path, labels):
    """The text of an image that must hold these labels and a drawing. Which boxes each line joins is not judged."""
    image = picture(path, "PNG")
    lines = read_lines(image)
    expect_text(joined(lines), labels)
    strokes = ink(image, 12)
    for _, corners in lines:
        (left, top), (right, bottom) = corners.min(0).astype(int), corners.max(0).astype(int)
        strokes[top:bottom, left:right] = False
    expect(strokes.sum() > 20 * np.median([np.ptp(corners[:, 1]) for _, corners in lines]), "text but no drawing")
    return lines


def diagram_01(path):
    lines = read_diagram(path, [text for name, title, _ in inputs.STAFF for text in (name, title)])
    for name, _, manager in inputs.STAFF[1:]:
        expect(centre(lines, name)[1] > centre(lines, manager)[1] + 10, f"{name} is not under {manager}")


def diagram_02(path):
    words = [word for message in inputs.MESSAGES for word in " ".join(message).split()]
    lines = read_diagram(path, words)  # word by word, as a lifeline may cross a message
    expect_no_text(joined(lines), ["sends submit", "sequenceDiagram", "startuml"])
    heights = [centre(lines, max(text.split(), key=len))[1] for _, _, text in inputs.MESSAGES]
    expect(min(np.diff(heights)) > 5, "the messages are out of order")


def chart_01(path):
    image = picture(path, "PNG")
    text = joined(read_lines(image))
    expect_text(text, ["Spending by category", *inputs.CATEGORIES])
    sums = totals((name, amount) for _, name, amount in inputs.spending())
    shares = np.array(sorted(sums.values(), reverse=True)) / sums.total()
    for share in shares:
        expect_number(text, 100 * share, 0.55)
    colours = [count for count, _ in sorted(image.getcolors(image.width * image.height), reverse=True)[:8]]
    areas = [np.array(chosen) / sum(chosen) for chosen in combinations(colours, len(shares))]
    expect(any(np.abs(area - shares).max() < 0.025 for area in areas), "the slices do not match the totals")


def chart_02(path):
    image = picture(path, "PNG")
    text = squash(joined(read_lines(image)))
    expect_text(text, ["Rent vs size"])
    expect("area" in text or text.count("size") > 1, "the bottom axis has no label")
    wanted = np.array(inputs.flats(), float)
    wanted = (wanted - wanted.min(0)) / np.ptp(wanted, axis=0)
    masks = [coloured(image), ink(image, 60)]
    for mask, size in product([*masks, *map(ndimage.binary_fill_holes, masks)], (1, 3, 4, 5, 7, 9, 12)):
        dots = np.array([(xs.start + xs.stop, -ys.start - ys.stop) for ys, xs in regions(opened(mask, size))])
        if len(wanted) <= len(dots) < 2 * len(wanted):
            dots = (dots - dots.min(0)) / np.ptp(dots, axis=0)
            if np.abs(wanted[:, None] - dots).max(2).min(1).max() < 0.03:
                return
    raise NotDoneError("the points do not follow the data")


# Databases


def db_01(answer):
    waits = defaultdict(list)
    for _, agent, priority, start, end in inputs.tickets():
        if priority == "high" and end:
            waits[inputs.PEOPLE[3 * agent]].append((np.datetime64(end) - np.datetime64(start)) / np.timedelta64(1, "h"))
    expect_winner(answer, {name: np.mean(hours) for name, hours in waits.items()}, 0.06)


def db_02(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        contacts = db.execute("SELECT id, name FROM contacts ORDER BY id").fetchall()
        notes = db.execute("SELECT id, contact_id, body FROM notes ORDER BY id").fetchall()
    old_contacts, old_notes = inputs.crm()
    first = {}
    kept = {number: first.setdefault(email.lower(), number) for number, _, email in old_contacts}
    expect(contacts == [(number, name) for number, name, _ in old_contacts if kept[number] == number], "wrong contacts")
    expect(notes == [(number, kept[contact], body) for number, contact, body in old_notes], "wrong notes")


def db_03(path):
    counts = Counter(day[:7] for _, day, _ in inputs.trips())
    fares = totals((day[:7], fare) for _, day, fare in inputs.trips())
    expect_rows(path, [(month, counts[month], fares[month]) for month in counts])


# Browsers


def browser_01(path):
    expect(np.allclose(pypdfium2.PdfDocument(path)[0].get_size(), (595, 842), atol=3), "not A4")
    text = " ".join(pdf_texts(path))
    expect_text(text, ["Larkspur Studio", "Brand workshop", "Icon set", "Style guide", "Amount due: $3035"])
    expect_no_text(text, ["Back to dashboard", "insertRow"])


def browser_02(path):
    expect_rows(path, [(f"PT-{1000 + 7 * n}", 4241 * 16807**n % 2147483647 % 500) for n in range(1, 58)])


# Code analysis


def code_01(answer):
    expect({name for name in inputs.MODULES if name in answer} == set(inputs.CYCLE), "wrong list of modules")


def code_02(answer):
    covered = {name: 100 * (1 + 2 * tested) / (2 + 2 * count) for name, (count, tested) in inputs.tiers().items()}
    expect_winner(answer, covered, 0.6, min)


# Maths


def maths_01(answer):
    days, amounts = np.array(inputs.cashflows()).T
    expect_number(answer, 100 * optimize.brentq(lambda rate: amounts @ (1 + rate) ** (-days / 365), 0, 1), 0.015)


def maths_02(answer):
    times, readings = np.array(inputs.cooling()).T
    fit, _ = optimize.curve_fit(lambda t, room, a, tau: room + a * np.exp(-t / tau), times, readings, (20, 60, 15))
    expect_number(answer, fit[0], 0.011)
    expect_number(answer, fit[2], 0.011)


def maths_03(answer):
    minutes = inputs.drives()

    @cache
    def quickest(here, left):
        return min((minutes[here][stop] + quickest(stop, left - {stop}) for stop in left), default=minutes[here][0])

    expect_number(answer, quickest(0, frozenset(range(1, len(minutes)))))


# Maps


def geo_01(answer):
    _, lats, lons = np.array(inputs.subscribers()).T
    expect_number(answer, shapely.contains_xy(shapely.Polygon(inputs.ZONE), lons, lats).sum())


def geo_02(path):
    points = ElementTree.parse(path).findall("{*}wpt")
    found = {
        each.findtext("{*}name"): tuple(round(float(each.get(key)), 4) for key in ("lat", "lon")) for each in points
    }
    expect(found == inputs.SITES, "the waypoints differ from the pins")


# Data and formats


def data_01(path):
    events = icalendar.Calendar.from_ical(path.read_bytes()).walk("VEVENT")
    expect(len(events) == len(inputs.WORKSHOPS), "wrong number of events")
    for title, day, start, end, room in inputs.WORKSHOPS:
        event = next((each for each in events if squash(title) in squash(each.get("SUMMARY"))), None)
        expect(event, f"missing: {title}")
        expect_text(event.get("LOCATION"), [room])
        for found, time in [(event.start, start), (event.end, end)]:
            wanted = datetime.fromisoformat(f"{day}T{time}").replace(tzinfo=ZoneInfo("Europe/Berlin"))
            expect(found == wanted, f"wrong time or zone for {title}")


def data_02(path):
    with zipfile.ZipFile(path) as archive:
        files = {Path(name).name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    expect(files.keys() == inputs.INVOICES.keys(), "wrong files in the archive")
    for name, title in inputs.INVOICES.items():
        expect_pages(pdf_texts(files[name]), [[title]])


def data_03(answer):
    expect({sku for sku in inputs.SKUS if str(sku) in answer} == set(inputs.FAULTS), "wrong list of SKUs")


def main():
    needs = inputs.offline_needs()
    parser = argparse.ArgumentParser(description="Exit 0 only if an offline need was met.")
    parser.add_argument("id", choices=needs, metavar="ID")
    parser.add_argument("folder", type=Path)
    parser.add_argument("answer", nargs=argparse.REMAINDER, help="the text of the reply")  # may start with a minus
    arguments = parser.parse_args()
    check, output = globals()[arguments.id.replace("-", "_")], needs[arguments.id]["output"]
    try:
        if output:
            path = arguments.folder.resolve() / output
            expect(path.is_file(), f"{output} is missing")
            check(path)
        else:
            check(" ".join(arguments.answer))
    except NotDoneError as problem:
        sys.exit(f"not done: {problem}")
    print("done")


if __name__ == "__main__":
    main()
