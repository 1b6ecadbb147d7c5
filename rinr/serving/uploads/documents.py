"""Uploaded documents. The text of a PDF or a Word file goes into a file that the agent can open."""

from pathlib import Path
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

from rinr.science.brevity import counted, one_line, some
from rinr_core.errors import BadInput
from rinr_core.files import clean_text, text_file, write_text

OPENING_CHARS = 600
WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
SCRIPTS = {"superscript": "^", "subscript": "_"}
GREEK = {key: chr(0x3B1 + at) for at, key in enumerate("abgdezhqiklmnxoprVstufcyw")}
GREEK = {key.upper(): letter.upper() for key, letter in GREEK.items()} | GREEK


def text(path: Path, _: Path) -> str:
    lines = words = 0
    with text_file(path) as file:
        if "\0" in (opening := file.read(2**16)):
            raise BadInput(f"{path}: not UTF-8 text. Save the file as UTF-8.")
        file.seek(0)
        for line in file:
            lines, words = lines + 1, words + len(line.split())
    return f"Text of {counted(lines, 'line')} and {counted(words, 'word')}. {_opening(opening)}"


def pdf(path: Path, folder: Path) -> str:
    from pypdf import PdfReader

    with path.open("rb") as file:
        reader = PdfReader(file)
        if reader.is_encrypted and not reader.decrypt(""):
            raise BadInput(f"{path}: the PDF is encrypted. Upload a copy that opens without a password.")
        pages, broken = [], []
        for number, page in enumerate(reader.pages, 1):
            try:
                pages.append(page.extract_text().strip())
            except Exception as error:  # the other pages are still worth having
                pages.append("")
                broken.append((number, str(error) or type(error).__name__))
    if not any(pages):
        if broken:
            raise BadInput(f"{path}, page {broken[0][0]}: its text cannot be read ({broken[0][1]}).")
        raise BadInput(f"{path}: no text on its {counted(len(pages), 'page')}. If it is scanned, run OCR on it first.")
    blank = [number for number, page in enumerate(pages, 1) if not page]
    gaps = f" No text could be read on page {some(blank, 10)}, which may be scanned or damaged." * bool(blank)
    marked = "".join(f"[page {number}]\n{page}\n\n" for number, page in enumerate(pages, 1))
    return f"A PDF of {counted(len(pages), 'page')}.{gaps} {_saved(path, folder, marked)} {_opening(' '.join(pages))}"


def docx(path: Path, folder: Path) -> str:
    pieces, mark = list[str](), ""
    with ZipFile(path) as archive, archive.open("word/document.xml") as body:
        for _, element in iterparse(body):
            match element.tag.removeprefix(WORD):
                case "vertAlign":  # or 10 to the 6th would read as 106
                    mark = SCRIPTS.get(element.get(f"{WORD}val", ""), "")
                case "r" | "pPr":
                    mark = ""
                case "t":
                    pieces.append(mark + (element.text or ""))
                case "sym":
                    pieces.append(_symbol(element.get(f"{WORD}font", ""), element.get(f"{WORD}char", "0")))
                case name if name == f"{MATH}oMath":
                    pieces.append("[an equation]")
                case "tab" if not element.attrib:  # with attributes it only sets a tab stop
                    pieces.append("\t")
                case "noBreakHyphen":
                    pieces.append("-")
                case "p" | "br":
                    pieces.append("\n")
                case "tc":  # a table's cell or row ends in place of its last paragraph
                    pieces[-1] = "\t"
                case "tr":
                    pieces[-1] = "\n"
            element.clear()
    if not (content := "".join(pieces)).strip():
        raise BadInput(f"{path}: the document has no text.")
    size = counted(len(content.split()), "word")
    return f"A Word document of {size}. {_saved(path, folder, content)} {_opening(content)}"


def _symbol(font: str, code: str) -> str:
    """Word keeps Greek letters, such as the one in µL, as places in the Symbol font."""
    return GREEK.get(chr(int(code, 16) % 256), "[a symbol]") if font == "Symbol" else "[a symbol]"


def _saved(path: Path, folder: Path, content: str) -> str:
    write_text(copy := folder / f"{path.name}.txt", clean_text(content))
    return f"Its text is in {copy.name}."


def _opening(content: str) -> str:
    return f"It starts: {one_line(content, OPENING_CHARS)}"
