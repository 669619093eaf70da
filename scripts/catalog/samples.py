# /// script
# dependencies = ["openpyxl", "pillow", "pypdf", "python-docx", "python-pptx", "reportlab"]
# ///
"""`make FOLDER` writes the sample files that proofs use. `describe FILE` opens a file and says what is in it."""

import contextlib
import json
import math
import sqlite3
import struct
import subprocess
import sys
import wave
import zipfile
from pathlib import Path

import docx
import openpyxl
import pptx
import pypdf
from PIL import Image, ImageDraw, ImageFont
from reportlab.pdfgen.canvas import Canvas

ROWS = [("port", "height"), ("Brest", 7), ("Dover", 6), ("Cadiz", 3)]
POINTS = {"Brest": [-4.49, 48.39], "Dover": [1.31, 51.13]}
FEATURES = [
    {"type": "Feature", "properties": {"name": name}, "geometry": {"type": "Point", "coordinates": point}}
    for name, point in POINTS.items()
]
TEXTS = {
    "tides.csv": "".join(f"{port},{height}\n" for port, height in ROWS),
    "tides.json": json.dumps([dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]),
    "tides.md": "# Tide tables\n\nHigh water at **Brest**.\n",
    "tides.html": "<html><title>Tides</title><body><h1>Tides</h1><p>High water at Brest.</p></body></html>",
    "tides.py": "import os\n\n\ndef high_water(port):\n    return eval(port)\n",
    "tides.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"><circle r="9" fill="navy"/></svg>',
    "ports.geojson": json.dumps({"type": "FeatureCollection", "features": FEATURES}),
}
MEDIA = {".wav", ".mp3", ".ogg", ".flac", ".m4a", ".mp4", ".webm", ".mov", ".mkv"}


def make(folder: Path) -> None:
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    pdf = Canvas(str(folder / "long-table.pdf"))
    for row in ("Brest", "7"), ("Dover", "6"):
        for y, cells in (720, ("port", "height")), (700, row):
            for x, text in zip((72, 200), cells, strict=True):
                pdf.drawString(x, y, text)
        pdf.showPage()
    pdf.save()
    for name, pages in {"tides.pdf": ["Tide tables", "Brest 7"], "notes.pdf": ["Harbour notes"]}.items():
        pdf = Canvas(str(folder / name))
        for text in pages:
            pdf.drawString(72, 720, text)
            pdf.showPage()
        pdf.save()
    scan = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(scan).text((30, 50), "High water at Brest", "black", ImageFont.load_default(48))
    scan.save(folder / "scan.png")
    scan.save(folder / "scan.pdf", resolution=150)
    Image.radial_gradient("L").resize((800, 600)).convert("RGB").save(folder / "photo.jpg")
    _make_office(folder)
    (folder / "dns.pcap").write_bytes(_dns_capture())
    with contextlib.closing(sqlite3.connect(folder / "tides.db")) as db, db:
        db.execute("CREATE TABLE tides (port TEXT, height INTEGER)")
        db.executemany("INSERT INTO tides VALUES (?, ?)", ROWS[1:])
    with wave.open(str(folder / "tone.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(b"".join(struct.pack("<h", int(9000 * math.sin(n / 5.79))) for n in range(48000)))
    picture = ["-f", "lavfi", "-i", "testsrc=duration=3:size=320x240:rate=10"]
    with contextlib.suppress(FileNotFoundError):  # only the entries that need ffmpeg use the clip
        subprocess.run(["ffmpeg", "-v", "error", *picture, "-i", "tone.wav", "clip.mp4"], cwd=folder, check=True)


def _make_office(folder: Path) -> None:
    document, book, deck = docx.Document(), openpyxl.Workbook(), pptx.Presentation()
    document.add_heading("Tide tables")
    document.add_paragraph("High water at Brest.")
    document.save(folder / "tides.docx")
    for row in ROWS:
        book.active.append(row)
    book.save(folder / "tides.xlsx")
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "Tide tables"
    deck.save(folder / "tides.pptx")


def _dns_capture() -> bytes:
    """One query for brest.example."""
    query = struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + b"\5brest\7example\0\0\1\0\1"
    udp = struct.pack(">4H", 5300, 53, 8 + len(query), 0) + query
    ip = struct.pack(">BBHIBBH", 0x45, 0, 20 + len(udp), 0, 64, 17, 0) + bytes([192, 0, 2, 1, 192, 0, 2, 2])
    frame = bytes(12) + b"\x08\0" + ip + udp
    return struct.pack("<IHH8I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1, 0, 0, len(frame), len(frame)) + frame


def describe(path: Path) -> str:
    """Such as "PDF, 2 pages: Tide tables", "PNG 640x160", or "mp3 audio, 3 s". Any other file is its text."""
    match path.suffix.lower():
        case ".pdf":
            pages = pypdf.PdfReader(path).pages
            return f"PDF, {len(pages)} pages: " + " ".join(page.extract_text() for page in pages)
        case ".docx":
            return " ".join(docx.Document(path).element.body.xpath("//w:t/text()"))
        case ".xlsx":
            sheets = openpyxl.load_workbook(path).worksheets
            cells = (str(cell) for sheet in sheets for row in sheet.values for cell in row if cell is not None)
            return f"{len(sheets)} sheets, {sum(len(sheet._charts) for sheet in sheets)} charts: {' '.join(cells)}"
        case ".pptx":
            slides = pptx.Presentation(path).slides
            texts = (shape.text for slide in slides for shape in slide.shapes if shape.has_text_frame)
            return f"{len(slides)} slides: {' '.join(texts)}"
        case ".zip" | ".epub" | ".odt":
            return " ".join(zipfile.ZipFile(path).namelist())
        case suffix if suffix in MEDIA:
            command = ["ffprobe", "-v", "error", "-show_streams", "-show_format", "-of", "json", path]
            found = json.loads(subprocess.check_output(command))
            streams = (f"{stream['codec_name']} {stream['codec_type']}" for stream in found["streams"])
            return f"{' and '.join(streams)}, {float(found['format']['duration']):.0f} s"
        case suffix if suffix in Image.registered_extensions():
            image = Image.open(path)
            low, high = image.convert("L").getextrema()
            return f"{'blank ' * (low == high)}{image.format} {image.width}x{image.height}"
    return path.read_text(errors="replace")


if __name__ == "__main__":
    print({"make": make, "describe": describe}[sys.argv[1]](Path(sys.argv[2])) or "")
