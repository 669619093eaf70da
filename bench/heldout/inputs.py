# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = [
#     "duckdb==2.0.1", "numpy==2.4.6", "openpyxl==3.1.5", "pillow==13.0.0", "python-docx==1.2.0",
#     "python-pptx==1.0.2", "reportlab==5.2.0",
# ]
# ///
"""Make the input files of an offline need: inputs.py ID FOLDER.

The function named after a need writes its files into the current folder. checks.py reads the same seeded data.
"""

import argparse
import csv
import io
import json
import math
import os
import re
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from datetime import date, datetime, timedelta
from email.message import EmailMessage
from itertools import product
from pathlib import Path
from random import Random

import docx
import duckdb
import numpy as np
import openpyxl
import pptx
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

PEOPLE = [
    f"{first} {last}"
    for first in ("Amara", "Bruno", "Chloe", "Dmitri", "Elena", "Farid")
    for last in ("Okafor", "Silva", "Tanaka", "Weber", "Novak")
]


def offline_needs():
    lines = Path(__file__).with_name("needs.jsonl").read_text().splitlines()
    return {need["id"]: need for need in map(json.loads, lines) if need["kind"] == "offline"}


def day(offset):
    return (date(2024, 1, 1) + timedelta(days=offset)).isoformat()


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def write_csv(name, header, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def write_office(document, name):
    """Save an Office file with fixed times, so that its bytes repeat."""
    buffer = io.BytesIO()
    document.save(buffer)
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(name, "w") as target:
        for member in source.namelist():
            data = re.sub(rb"\d{4}-\d\d-\d\dT[\d:]{8}Z", b"2024-06-03T09:00:00Z", source.read(member))
            target.writestr(zipfile.ZipInfo(member), data, zipfile.ZIP_DEFLATED)


def write_workbook(name, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    write_office(book, name)


def write_pdf(name, pages):
    canvas = Canvas(name, invariant=True)
    for lines in pages:
        for index, line in enumerate(lines):
            canvas.drawString(60, 770 - 26 * index, line)
        canvas.showPage()
    canvas.save()


def write_deck(name, slides):
    deck = pptx.Presentation()
    for title, body in slides:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
    write_office(deck, name)


def write_sqlite(name, **tables):
    Path(name).unlink(missing_ok=True)
    with closing(sqlite3.connect(name)) as db, db:
        for table, (columns, rows) in tables.items():
            db.execute(f"CREATE TABLE {table} ({columns})")
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def write_sound(name, samples):
    data = (samples * 32767).astype("<i2").tobytes()
    ffmpeg("-f", "s16le", "-ar", str(RATE), "-i", "-", "-bitexact", name, data=data)


def jpeg(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG")
    return buffer


def ffmpeg(*arguments, data=b""):
    return subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *arguments], input=data, stdout=subprocess.PIPE, check=True
    ).stdout


def scan(lines, size):
    image = Image.new("L", size, 244)
    for index, line in enumerate(lines):
        for column, text in enumerate(line.split("\t")):
            ImageDraw.Draw(image).text((80 + 330 * column, 90 + 58 * index), text, 30, ImageFont.load_default(32))
    return image.rotate(0.6, Image.Resampling.BICUBIC, fillcolor=244).filter(ImageFilter.GaussianBlur(0.6))


def photo(width, height, seed=21):
    """A landscape with no symmetry, so that a turned or cropped copy differs from it."""
    rng = Random(seed)
    sky = np.linspace((50, 110, 210), (250, 220, 180), height)[:, None].repeat(width, 1)
    image = Image.fromarray(sky.astype("uint8"))
    draw = ImageDraw.Draw(image)
    draw.circle((width * 0.2, height * 0.2), height * 0.1, fill="gold")
    for _ in range(40):
        x, top = rng.uniform(0, width), rng.uniform(0.35, 0.9) * height
        corners = [(x - width / 9, height), (x, top), (x + width / 9, height)]
        draw.polygon(corners, fill=(rng.randint(10, 90), rng.randint(60, 170), rng.randint(20, 90)))
    grain = np.random.RandomState(1).randint(-3, 4, (height, width, 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype("uint8"))


# Documents

HANDBOOK = {
    "Working hours": "Core hours are ten to four.",
    "Equipment": "New starters get these.",
    "Leave": "Allowances renew each January.",
}
EQUIPMENT = ["A laptop and charger", "A door badge", "A desk budget"]
LEAVE = [("Type", "Days"), ("Holiday", "27"), ("Study", "5"), ("Volunteering", "3")]
CHANGES = [
    ("Invoices are payable within ", "sixty", "thirty", " days."),
    ("The supplier delivers ", "weekly", "monthly", " to the main site."),
    ("Disputes go to ", "the county court", "arbitration", " in Leeds."),
]
NEWS = {"Spring newsletter": "The new trail opens on Saturday.", "Dates for your diary": "The annual picnic is in May."}


def doc_01():
    document = docx.Document()
    for title, text in HANDBOOK.items():
        document.add_heading(title, 1)
        document.add_paragraph(text)
        for item in EQUIPMENT if title == "Equipment" else []:
            document.add_paragraph(item, "List Bullet")
    for row, values in zip(document.add_table(len(LEAVE), 2).rows, LEAVE, strict=True):
        row.cells[0].text, row.cells[1].text = values
    write_office(document, "handbook.docx")


def doc_02():
    document = docx.Document()
    document.add_heading("Supply agreement", 1)
    for index, (start, old, new, end) in enumerate(CHANGES):
        paragraph = document.add_paragraph(start)
        for number, (kind, tag, text) in enumerate([("del", "delText", old), ("ins", "t", new)], 2 * index):
            change = f'<w:{kind} {nsdecls("w")} w:id="{number}" w:author="Supplier">'
            paragraph._p.append(parse_xml(f"{change}<w:r><w:{tag}>{text}</w:{tag}></w:r></w:{kind}>"))
        paragraph.add_run(end)
    write_office(document, "agreement.docx")


def doc_03():
    document = docx.Document()
    document.sections[0].footer.paragraphs[0].text = "Friends of Alder Valley"
    for index, (title, text) in enumerate(NEWS.items()):
        document.add_heading(title, 1).paragraph_format.page_break_before = index > 0
        document.add_paragraph(text)
    document.add_picture(jpeg(photo(900, 600)), Inches(5))
    write_office(document, "newsletter.docx")


# PDF

AGENDA = ["Agenda", "Last minutes", "Finance report", "Risk register", "Hiring plan", "Other business"]
TAX = ["Income from employment", "Deductions and credits"]
WORKS = ["Morning ridge", "Pine valley", "High pasture"]
AMENDED = {17: 865, 58: 1340, 103: 2775}


def pdf_01():
    write_pdf("board_pack.pdf", [[title, "Quarterly board meeting"] for title in AGENDA])


def pdf_02():
    write_pdf("tax_return.pdf", [[title, "Prepared for Elena Novak"] for title in TAX])


def pdf_03():
    canvas = Canvas("portfolio.pdf", invariant=True)
    for seed, title in enumerate(WORKS):
        canvas.drawString(60, 770, title)
        canvas.drawImage(ImageReader(photo(1800, 1200, seed)), 60, 400, 480, 320)
        canvas.showPage()
    canvas.save()


def pdf_04():
    rng = Random(1)
    perils = ["fire", "flood", "theft", "storm", "frost", "subsidence", "impact", "smoke", "leaks", "vandalism"]
    items = ["the roof", "windows", "floors", "stock", "tools", "signs", "fences", "computers", "furniture", "vehicles"]
    pairs = list(product([*items, "boilers", "cables"], perils))
    old = {number: 100 * rng.randint(30, 90) for number in range(1, len(pairs) + 1)}
    for name, limits, size in [("terms_old.pdf", old, 24), ("terms_new.pdf", old | AMENDED, 20)]:
        lines = [
            f"Clause {number}. Damage to {item} caused by {peril} is covered up to ${limits[number]}."
            for number, (item, peril) in enumerate(pairs, 1)
        ]
        write_pdf(name, [lines[start : start + size] for start in range(0, len(lines), size)])


# Slides

REVIEW = [("Support review", "First half of the year"), ("Highlights", "Replies are twice as fast")]
CLOSED = {"Jan": 212, "Feb": 187, "Mar": 264, "Apr": 301, "May": 278, "Jun": 342}
LAUNCH = [
    ("Meet Lantern", "Notes that find you"),
    ("The problem", "Good ideas get buried"),
    ("Early results", "Teams save four hours a week"),
    ("Get started", "Join the waiting list"),
]


def slides_01():
    write_deck("review.pptx", REVIEW)
    write_csv("tickets.csv", ("month", "closed"), CLOSED.items())


def slides_02():
    write_deck("launch.pptx", LAUNCH)


# Spreadsheets

PRICES = {"Paper": 4.5, "Toner": 61.0, "Staples": 1.25, "Folders": 7.75, "Markers": 3.2, "Labels": 9.6}
HOURS_HEADER = ("Date", "Person", "Project", "Hours")


def purchases():
    rng = Random(2)
    return [(day(n), rng.choice(list(PRICES)), rng.randint(1, 30)) for n in range(40)]


def sheet_01():
    orders, prices = [("Date", "Item", "Quantity"), *purchases()], [("Item", "Unit price"), *PRICES.items()]
    write_workbook("purchases.xlsx", {"Orders": orders, "Prices": prices})


def sheet_02():
    settings = [("Starting customers", 420), ("Monthly churn", 0.03), ("Signups in month 1", 55)]
    settings += [("Monthly signup growth", 0.04), ("Price per month", 39)]
    rows = [("Month", "Signups", "Customers", "MRR"), (0, None, "=Assumptions!B1", "=C2*Assumptions!B5")]
    for row in range(3, 39):
        signups = f"=Assumptions!B3*(1+Assumptions!B4)^(A{row}-1)"
        rows.append((row - 2, signups, f"=C{row - 1}*(1-Assumptions!B2)+B{row}", f"=C{row}*Assumptions!B5"))
    write_workbook("forecast.xlsx", {"Assumptions": settings, "Model": rows})


def hours():
    rng = Random(3)
    projects = ["Atlas", "Beacon", "Comet", "Drift"]
    return [(day(n // 3), rng.choice(PEOPLE), rng.choice(projects), rng.randint(2, 16) / 2) for n in range(180)]


def sheet_03():
    write_workbook("timesheet.xlsx", {"All hours": [HOURS_HEADER, *hours()]})


# Images and OCR

SHOTS = [(190, 60, 50), (230, 170, 40), (60, 150, 70), (40, 150, 190), (70, 60, 170), (190, 80, 170)]
STOCK = [
    ("Item", "Aisle", "Count"),
    ("Packing tape", "12", "348"),
    ("Bubble wrap", "14", "76"),
    ("Small cartons", "23", "1290"),
    ("Pallet straps", "31", "162"),
    ("Work gloves", "45", "204"),
    ("Shipping tags", "46", "865"),
]
FAX = [
    ["Fax from Thornbury Joinery", "Sent on 4 September", "Customer account 30561"],
    ["Purchase order number 748263", "40 oak panels", "16 boxes of brass hinges"],
    ["Please deliver by 23 October at the latest.", "Use the rear gate."],
]


def image_01():
    photo(1500, 1000).save("team_photo.jpg", quality=90)


def image_02():
    photo(1600, 1000).save("cabin.jpg", quality=92)
    logo = Image.new("RGBA", (600, 300))
    ImageDraw.Draw(logo).ellipse((0, 0, 599, 299), fill=(230, 20, 140))
    ImageDraw.Draw(logo).text((300, 150), "Fern", fill="white", font=ImageFont.load_default(110), anchor="mm")
    logo.save("mark.png")


def image_03():
    Path("shots").mkdir(exist_ok=True)
    for number, colour in enumerate(SHOTS, 1):
        image = photo(600, 400, number)
        ImageDraw.Draw(image).rounded_rectangle((200, 100, 400, 300), 30, fill=colour)
        image.save(f"shots/shot_{number}.jpg", quality=90)


def ocr_01():
    scan(["\t".join(row) for row in STOCK], (1000, 580)).save("stock_count.png")


def ocr_02():
    first, *rest = (scan(lines, (1240, 1754)).convert("1", dither=Image.Dither.NONE) for lines in FAX)
    first.save("fax.tiff", save_all=True, append_images=rest, compression="group4", dpi=(150, 150))


# Audio and video

RATE = 44100
VIDEO_SECONDS = 10
CAPTIONS = {1: "Open the settings menu", 6: "Choose your language"}  # each lasts three seconds


def pitches(seconds):
    return [round(220 * 2 ** (step / 12)) for step in Random(4).sample(range(24), seconds)]


def melody(seconds):
    """One note a second, so that any part of the recording can be told from the others."""
    time = np.arange(RATE) / RATE
    envelope = np.minimum(1, np.minimum(time, 1 - time) * 30)
    return np.concatenate([np.sin(2 * np.pi * pitch * time) * envelope for pitch in pitches(seconds)])


def audio_01():
    phrases = np.split(melody(12) * 0.4, 4)
    parts = [np.pad(phrase, (0, gap * RATE)) for phrase, gap in zip(phrases, (4, 3, 5, 0), strict=True)]
    write_sound("dictation.wav", np.concatenate(parts))


def audio_02():
    parts = np.split(melody(14) * 0.4, [3 * RATE, 11 * RATE])
    for name, samples in zip(("intro.wav", "segment.flac", "outro.mp3"), parts, strict=True):
        write_sound(name, samples)


def write_video(name):
    """A picture below a white progress bar, whose length gives each frame's time."""
    frames, image, count = [], photo(960, 540), VIDEO_SECONDS * 15
    ImageDraw.Draw(image).rectangle((0, 0, 960, 54), fill="black")
    for index in range(count):
        ImageDraw.Draw(image).rectangle((0, 0, 960 * index // count, 54), fill="white")
        frames.append(image.tobytes())
    picture = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "960x540", "-r", "15", "-i", "-"]
    sound = ["-f", "lavfi", "-i", f"sine=120:d={VIDEO_SECONDS}"]
    codecs = ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-c:a", "aac"]
    ffmpeg(*picture, *sound, *codecs, "-threads", "1", "-bitexact", name, data=b"".join(frames))


def video_01():
    write_video("tutorial.mp4")
    cues = [f"00:00:0{start},000 --> 00:00:0{start + 3},000\n{text}\n\n" for start, text in CAPTIONS.items()]
    write("tutorial.srt", "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1)))


def video_02():
    write_video("booth.mp4")
    write_sound("music.wav", melody(20) * 0.4)


# Diagrams and charts

STAFF = [
    ("Greta Marsh", "Director", ""),
    ("Omar Haddad", "Head of Product", "Greta Marsh"),
    ("Nina Berg", "Head of Finance", "Greta Marsh"),
    ("Hugo Costa", "Designer", "Omar Haddad"),
    ("Sara Dunn", "Researcher", "Omar Haddad"),
    ("Peter Moss", "Accountant", "Nina Berg"),
]
MESSAGES = [
    ("Shopper", "Storefront", "submit basket"),
    ("Storefront", "Warehouse", "reserve stock"),
    ("Storefront", "Gateway", "charge card"),
    ("Gateway", "Storefront", "payment approved"),
    ("Storefront", "Shopper", "show receipt"),
]
CATEGORIES = {"Housing": 400, "Groceries": 240, "Transport": 160, "Insurance": 110, "Hobbies": 70}


def diagram_01():
    write_csv("staff.csv", ("name", "title", "manager"), STAFF)


def diagram_02():
    steps = [f'{n}. {sender} sends "{text}" to {receiver}.\n' for n, (sender, receiver, text) in enumerate(MESSAGES, 1)]
    write("checkout_flow.txt", "".join(steps))


def spending():
    rng = Random(5)
    return [(day(14 * n), name, mean + rng.randint(-40, 40)) for n in range(13) for name, mean in CATEGORIES.items()]


def chart_01():
    write_csv("spending.csv", ("date", "category", "amount"), spending())


def flats():
    rng = Random(6)
    return [(area, 400 + 11 * area + rng.randint(-260, 260)) for area in range(25, 125, 5)]


def chart_02():
    write_csv("flats.csv", ("area_m2", "rent"), flats())


# Databases


def tickets():
    rng, rows = Random(7), []
    for number in range(2000):
        opened = datetime(2024, 1, 1) + timedelta(hours=rng.randrange(8000))
        closed = str(opened + timedelta(hours=rng.randint(1, 120))) if rng.random() < 0.9 else None
        rows.append((number, rng.randrange(10), rng.choice(["low", "normal", "high"]), str(opened), closed))
    return rows


def db_01():
    columns = "id INTEGER PRIMARY KEY, agent_id INTEGER REFERENCES agents, priority TEXT, opened TEXT, closed TEXT"
    agents = list(enumerate(PEOPLE[::3]))
    write_sqlite("helpdesk.db", agents=("id INTEGER PRIMARY KEY, name TEXT", agents), tickets=(columns, tickets()))


def crm():
    rng = Random(8)
    names = enumerate(rng.choices(PEOPLE, k=70), 1)
    contacts = [(n, name, rng.choice([name, name.lower()]).replace(" ", ".") + "@example.com") for n, name in names]
    return contacts, [(n, rng.randint(1, 70), f"Called on {day(n)}") for n in range(1, 121)]


def db_02():
    contacts, notes = crm()
    write_sqlite(
        "crm.db",
        contacts=("id INTEGER PRIMARY KEY, name TEXT, email TEXT", contacts),
        notes=("id INTEGER PRIMARY KEY, contact_id INTEGER REFERENCES contacts, body TEXT", notes),
    )


def trips():
    rng = Random(9)
    return [(n, day(rng.randrange(366)), rng.randint(450, 6000) / 100) for n in range(3000)]


def db_03():
    Path("rides.duckdb").unlink(missing_ok=True)
    with duckdb.connect("rides.duckdb") as db:
        db.execute("CREATE TABLE trips (id INTEGER, started DATE, fare DECIMAL(8, 2))")
        db.execute(f"INSERT INTO trips VALUES {', '.join(map(str, trips()))}")


# Browsers

INVOICE = """<!doctype html>
<title>Invoice</title>
<style>body { font: 18px sans-serif } td { padding: 8px 24px } @media print { nav { display: none } }</style>
<nav>Back to dashboard</nav><h1>Larkspur Studio</h1><table></table><p id="total"></p>
<script>
const items = [["Brand workshop", 2, 640], ["Icon set", 24, 35], ["Style guide", 1, 915]];
for (const [name, count, price] of items)
  document.querySelector("table").insertRow().innerHTML = `<td>${name}<td>${count}<td>$${count * price}`;
total.textContent = "Amount due: $" + items.reduce((sum, [, count, price]) => sum + count * price, 0);
</script>
"""
PARTS = """<!doctype html>
<title>Parts</title>
<table><thead><tr><th>Part<th>Stock</thead><tbody id="rows"></tbody></table><button id="next">Next</button>
<script>
let n=0,s=4241;function show(){rows.innerHTML="";do{n++;s=s*16807%2147483647;
rows.insertRow().innerHTML=`<td>PT-${1000+7*n}<td>${s%500}`}while(n%10&&n<57);next.disabled=n==57}
next.onclick=show;show()
</script>
"""


def browser_01():
    write("invoice.html", INVOICE)


def browser_02():
    write("parts.html", PARTS)


# Code analysis

NOUNS = ["booking", "guest", "room", "rate", "voucher", "parking", "laundry", "shuttle", "dinner", "locker"]
MODULES = [noun + role for noun in NOUNS for role in ("View", "Store", "Client", "Schema", "Utils", "Events")]
CYCLE = ["guestStore", "rateClient", "parkingEvents", "dinnerSchema"]


def code_01():
    rng = Random(10)
    others = rng.sample([name for name in MODULES if name not in CYCLE], len(MODULES) - len(CYCLE))
    order = [*others[:30], *CYCLE, *others[30:]]  # but for the cycle, a module imports only later ones
    for index, name in enumerate(order):
        later = others[30:] if name in CYCLE else order[index + 1 :]
        used = rng.sample(later, min(3, len(later))) + ([CYCLE[CYCLE.index(name) - 1]] if name in CYCLE else [])
        imports = "".join(f'import {{ {other} }} from "./{other}.js";\n' for other in sorted(used))
        write(f"src/{name}.js", f"{imports}\nexport const {name} = {{ {', '.join(used)} }};\n")
    write("src/package.json", '{"type": "module"}\n')


def tiers():
    """For each module, how many branches it has and how many of them the tests take."""
    rng = Random(11)
    return {noun: (rng.randint(12, 20), rng.randint(6, 12)) for noun in NOUNS} | {"laundry": (18, 5)}


def code_02():
    write("rules/__init__.py", "")
    write("tests/__init__.py", "")
    for noun, (count, tested) in tiers().items():
        branches = "".join(f"    if tier == {n}:\n        return {5 * n}\n" for n in range(count))
        write(f"rules/{noun}.py", f"def fee(tier):\n{branches}    return None\n")
        test = (
            f"    def test_fee(self):\n        for tier in range({tested}):\n            assert fee(tier) == 5 * tier\n"
        )
        head = f"import unittest\n\nfrom rules.{noun} import fee\n\n\nclass TestFee(unittest.TestCase):\n"
        write(f"tests/test_{noun}.py", head + test)


# Maths


def cashflows():
    rng = Random(12)
    return [*((45 * n + rng.randrange(20), -50 * rng.randint(4, 30)) for n in range(14)), (700, 1500), (1010, 12840)]


def maths_01():
    write_csv("cashflows.csv", ("date", "amount"), [(day(offset - 600), amount) for offset, amount in cashflows()])


def cooling():
    rng = Random(13)
    return [(minute, round(21.4 + 66 * math.exp(-minute / 17.6) + rng.gauss(0, 0.7), 1)) for minute in range(50)]


def maths_02():
    write_csv("cooling.csv", ("t_minutes", "temperature"), cooling())


def drives():
    rng = Random(14)
    places = [(rng.uniform(0, 60), rng.uniform(0, 60)) for _ in range(12)]
    return [[round(math.dist(start, end)) for end in places] for start in places]


def maths_03():
    names = ["Depot", *(f"Stop {letter}" for letter in "ABCDEFGHIJK")]
    write_csv("drive_minutes.csv", ("from", *names), [(name, *row) for name, row in zip(names, drives(), strict=True)])


# Maps

ZONE = [(-3.26, 55.92), (-3.14, 55.91), (-3.11, 55.96), (-3.18, 55.945), (-3.21, 55.98), (-3.27, 55.96), (-3.26, 55.92)]
SITES = {"Old quarry": (54.4612, -3.0874), "North spring": (54.4893, -3.0431), "Heron marsh": (54.4377, -2.9968)}


def subscribers():
    rng = Random(15)
    return [(n, round(rng.uniform(55.89, 56), 6), round(rng.uniform(-3.3, -3.08), 6)) for n in range(1, 801)]


def geo_01():
    write_csv("subscribers.csv", ("id", "lat", "lon"), subscribers())
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [ZONE]}}
    write("zone.geojson", json.dumps({"type": "FeatureCollection", "features": [feature]}))


def geo_02():
    pins = "".join(
        f"<Placemark><name>{name}</name><Point><coordinates>{lon},{lat},0</coordinates></Point></Placemark>"
        for name, (lat, lon) in SITES.items()
    )
    kml = f'<?xml version="1.0"?><kml xmlns="http://www.opengis.net/kml/2.2"><Document>{pins}</Document></kml>'
    with zipfile.ZipFile("sites.kmz", "w") as archive:
        archive.writestr(zipfile.ZipInfo("doc.kml"), kml, zipfile.ZIP_DEFLATED)


# Data and formats

WORKSHOPS = [
    ("Writing for the web", "2027-03-16", "09:30", "11:00", "Room Birch"),
    ("Budgets, simply", "2027-03-24", "14:00", "15:30", "Room Cedar"),
    ("Giving feedback", "2027-04-08", "10:00", "12:15", "Main hall"),
]
INVOICES = {f"invoice_{number}.pdf": f"Invoice {number}" for number in (2041, 2187, 2260, 2315)}
FAULTS = {1043: {"price": "19.99"}, 1178: {"currency": "EURO"}, 1251: {"stock": -2}, 1366: {"title": ""}}
SKUS = range(1000, 1400)


def data_01():
    write_csv("workshops.csv", ("title", "date", "start", "end", "room"), WORKSHOPS)


def data_02():
    mails = []
    for name, title in INVOICES.items():
        mail, buffer = EmailMessage(), io.BytesIO()
        mail["From"], mail["To"], mail["Subject"] = "billing@example.com", "office@example.org", title
        mail.set_content("Invoice attached.")
        write_pdf(buffer, [[title]])
        mail.add_attachment(buffer.getvalue(), "application", "pdf", filename=name)
        mail.add_attachment(jpeg(photo(90, 60)).getvalue(), "image", "jpeg", filename="signature.jpg")
        mail.set_boundary("part-boundary")
        mails.append(f"From billing@example.com Mon Jun  3 09:00:00 2024\n{mail}\n")
    write("inbox.mbox", "".join(mails))


def data_03():
    rules = {
        "sku": {"type": "string", "pattern": "^SKU-[0-9]{4}$"},
        "title": {"type": "string", "minLength": 1},
        "price": {"type": "number", "exclusiveMinimum": 0},
        "currency": {"enum": ["EUR", "GBP", "USD"]},
        "stock": {"type": "integer", "minimum": 0},
    }
    schema = {"type": "array", "items": {"type": "object", "properties": rules, "required": list(rules)}}
    write("product.schema.json", json.dumps(schema, indent=2))
    rng, products = Random(16), []
    for sku in SKUS:
        values = (f"SKU-{sku}", rng.choice(list(PRICES)), rng.randint(99, 9999) / 100, "EUR", rng.randrange(90))
        products.append(dict(zip(rules, values, strict=True)) | FAULTS.get(sku, {}))
    write("products.json", json.dumps(products, indent=2))


def main():
    parser = argparse.ArgumentParser(description="Make the input files of an offline need.")
    parser.add_argument("id", choices=offline_needs(), metavar="ID")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)
    globals()[arguments.id.replace("-", "_")]()


if __name__ == "__main__":
    main()
