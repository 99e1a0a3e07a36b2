"""Wherever a document holds a value, the value is found or the document counts as unread."""

import base64
import datetime
import io
import sys

import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from guardtrace import custom_check, pii
from guardtrace.checks.local_files import read_file
from tests.documents.files import (
    CARD,
    EMAIL,
    PNG,
    docx_paragraph,
    docx_with,
    mail,
    pdf_annotation,
    pdf_catalogue,
    pdf_drawing,
    pdf_form,
    pdf_stream,
    pdf_value,
    pdf_with,
    pptx_with,
    rtf,
    with_part,
    xlsx_with,
)
from tests.sandbox.pdfs import SCANNED_PAGE, pdf, text_page
from tests.support import statuses

LINK = "https://elsewhere.example/a?b=1&c=2"
LETTER_OUTLINE = b" 0 0 m" + b" 1 1 2 2 3 3 c" * 12 + b" f"
ROUND_BOX = b" 0 0 m" + b" 1 1 l 1 1 2 2 3 3 c" * 4 + b" f"


def set_text(target, text=EMAIL):
    target.text = text


def add_chart(slide):
    data = CategoryChartData()
    data.categories = [EMAIL]
    data.add_series("Orders", [1])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 99, 99, data)


def add_hidden_sheet(book, sheet):
    hidden = book.add_worksheet()
    hidden.write("C7", EMAIL)
    hidden.hide()


def number_in(code, number):
    return xlsx_with(lambda book, sheet: sheet.write("A2", number, book.add_format({"num_format": code})))


def field(**entries):
    return pdf_catalogue(AcroForm={"Fields": [{"T": "form", "Kids": [{"T": "contact", **entries}]}]})


def run(text, tag="t"):
    return f'<w:r><w:{tag} xml:space="preserve">{text}</w:{tag}></w:r>'


def without_resources(writer):
    del writer.pages[1]["/Resources"]


def with_unmapped_font(writer):
    writer.pages[1]["/Resources"]["/Font"]["/F1"].update(pdf_value({"Subtype": "/Type3"}))


def nested_mail(depth):
    return mail(attach=nested_mail(depth - 1).as_bytes(), name="a.eml") if depth else mail()


HOLDING_A_VALUE = {
    "page.pdf": lambda: pdf(text_page(CARD)),
    "drawn form.pdf": lambda: pdf_drawing(pdf_form(text_page(CARD))),
    "typed on the page.pdf": lambda: pdf_annotation(Subtype="/FreeText", Contents=CARD),
    "appearance alone.pdf": lambda: pdf_annotation(Subtype="/Stamp", AP={"N": pdf_form(text_page(CARD))}),
    "note.pdf": lambda: pdf_annotation(Subtype="/Text", Contents=EMAIL),
    "rich note.pdf": lambda: pdf_annotation(Subtype="/Text", RC="<p>4111 11<b>11</b> 1111 1111</p>"),
    "link.pdf": lambda: pdf_annotation(Subtype="/Link", A={"S": "/URI", "URI": f"mailto:{EMAIL}"}),
    "text field.pdf": lambda: field(FT="/Tx", V=EMAIL),
    "long text field.pdf": lambda: field(FT="/Tx", V=pdf_stream(EMAIL.encode())),
    "list field.pdf": lambda: field(FT="/Ch", V=["a", EMAIL]),
    "choices.pdf": lambda: field(FT="/Ch", Opt=[["1", EMAIL]]),
    "radio button.pdf": lambda: field(FT="/Btn", V=f"/{EMAIL}"),
    "xfa.pdf": lambda: pdf_catalogue(
        AcroForm={"XFA": ["datasets", pdf_stream(f"<d><a>{CARD}</a><b>12</b></d>".encode())]}
    ),
    "script.pdf": lambda: pdf_catalogue(OpenAction={"JS": pdf_stream(f"send('{EMAIL}')".encode())}),
    "bookmark.pdf": lambda: pdf_with(lambda writer: writer.add_outline_item(title=EMAIL, page_number=0)),
    "embedded text.pdf": lambda: pdf_with(lambda writer: writer.add_attachment("a.csv", EMAIL.encode())),
    "embedded workbook.pdf": lambda: pdf_with(lambda w: w.add_attachment("a", xlsx_with(add_hidden_sheet))),
    "author.pdf": lambda: pdf_with(lambda writer: writer.add_metadata({"/Author": EMAIL})),
    "own property.pdf": lambda: pdf_with(lambda writer: writer.add_metadata({"/ID": EMAIL})),
    "xmp.pdf": lambda: pdf_catalogue(Metadata=pdf_stream(f'<x><y by="{EMAIL}"/></x>'.encode())),
    "replacement text.pdf": lambda: pdf_with(
        lambda writer: None, f"/Span <</ActualText ({EMAIL})>> BDC ".encode() + text_page("x") + b" EMC"
    ),
    "locked against copying.pdf": lambda: pdf_with(lambda w: w.encrypt("", "owner"), text_page(CARD)),
    "split over runs.docx": lambda: docx_paragraph(run("4111 11") + run("11 1111 1111")),
    "header.docx": lambda: docx_with(lambda d: set_text(d.sections[0].header.paragraphs[0])),
    "footer.docx": lambda: docx_with(lambda d: set_text(d.sections[0].footer.paragraphs[0])),
    "comment.docx": lambda: docx_with(lambda d: d.add_comment(d.paragraphs[0].runs, EMAIL)),
    "table.docx": lambda: docx_with(lambda d: set_text(d.add_table(2, 2).cell(1, 1), CARD)),
    "deleted.docx": lambda: docx_paragraph(
        f"{run('4111 1111 ')}<w:del>{run('1111 1111', 'delText')}</w:del>"
    ),
    "field.docx": lambda: docx_paragraph(run("mailto:mira@exa", "instrText") + run("mple.com", "instrText")),
    "text box.docx": lambda: docx_paragraph(
        f"{run('4111 11')}<w:txbxContent><w:p>{run('Box')}</w:p></w:txbxContent>{run('11 1111 1111')}"
    ),
    "link.docx": lambda: docx_with(lambda d: d.part.relate_to(f"mailto:{EMAIL}", "link", is_external=True)),
    "property.docx": lambda: docx_with(lambda d: setattr(d.core_properties, "keywords", EMAIL)),
    "style name.docx": lambda: docx_with(lambda d: d.styles.add_style(EMAIL, 1)),
    "own xml.docx": lambda: with_part(docx_with(), "customXml/item9.xml", '<a ssn="536-22-1234"/>'),
    "unknown text part.docx": lambda: with_part(docx_with(), "word/extra.dat", EMAIL),
    "embedded.docx": lambda: with_part(docx_with(), "word/embeddings/a.xlsx", xlsx_with(add_hidden_sheet)),
    "cell.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.write("B2", EMAIL)),
    "number.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.write("B2", 4111111111111111)),
    "number in groups.xlsx": lambda: number_in("000-00-0000", 536221234),
    "number format.xlsx": lambda: number_in(f'0 "{EMAIL}"', 1),
    "hidden sheet.xlsx": lambda: xlsx_with(add_hidden_sheet),
    "formula.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.write_formula("B2", f'=LEN("{EMAIL}")')),
    "comment.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.write_comment("B2", EMAIL)),
    "header.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.set_header(f"&C{CARD}")),
    "link.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.write_url("B2", f"mailto:{EMAIL}", string="M")),
    "text box.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.insert_textbox("B2", EMAIL)),
    "sheet name.xlsx": lambda: xlsx_with(lambda book, sheet: book.add_worksheet(EMAIL)),
    "defined name.xlsx": lambda: xlsx_with(lambda book, sheet: book.define_name("To", f'="{EMAIL}"')),
    "slide.pptx": lambda: pptx_with(lambda slide: set_text(slide.placeholders[1])),
    "notes.pptx": lambda: pptx_with(lambda slide: set_text(slide.notes_slide.notes_text_frame)),
    "layout.pptx": lambda: pptx_with(lambda slide: set_text(slide.slide_layout.placeholders[0])),
    "chart.pptx": lambda: pptx_with(add_chart),
    "shape name.pptx": lambda: pptx_with(lambda s: setattr(s.shapes.title, "name", CARD.replace(" ", ""))),
    "entities.html": lambda: b"<p>4111&nbsp;1111&#32;1111&#x20;1111</p>",
    "tags in a number.html": lambda: b"<p>4111 <b>11</b>11\n   <span>1111</span><!-- --> 1111</p>",
    "cells.html": lambda: f"<tr><td>7<td>{CARD}<td>12".encode(),
    "attribute.html": lambda: b'<input value="mira&#64;example.com">',
    "not a shape.svg": lambda: f'<svg><path d="{CARD}"/></svg>'.encode(),
    "comment.html": lambda: f"<!-- {EMAIL} -->".encode(),
    "unfinished comment.html": lambda: f"<p>Hi<!-- {EMAIL}".encode(),
    "script.html": lambda: f"<script>to = '{EMAIL}'</script>".encode(),
    "angle brackets.html": lambda: f"<p>Mira <{EMAIL}></p>".encode(),
    "end tag.html": lambda: f"<p>Hi</p {EMAIL}>".encode(),
    "data url.html": lambda: b'<a href="data:text/csv;base64,%s">' % base64.b64encode(EMAIL.encode()),
    "shift jis.html": lambda: f'<meta charset="shift_jis"><p>宛先 {EMAIL}'.encode("cp932"),
    "stale charset.html": lambda: f'<meta charset="iso-8859-1"><p>{EMAIL}'.encode("utf-16"),
    "base64.eml": lambda: mail(f"Grüße, {CARD}", cte="base64").as_bytes(),
    "quoted-printable.eml": lambda: mail(f"{'ü' * 10}    {CARD}", cte="quoted-printable").as_bytes(),
    "html.eml": lambda: mail("4111 <b>1111</b> 1111 1111", subtype="html", cte="base64").as_bytes(),
    "subject.eml": lambda: b"Subject: =?utf-8?b?%s?=\n\nHi" % base64.b64encode(EMAIL.encode()),
    "flowed.eml": lambda: b"Content-Type: text/plain; format=flowed\n\n4111 1111 \n1111 1111\n",
    "attachment.eml": lambda: mail(attach=pdf(text_page(CARD))).as_bytes(),
    "forwarded.eml": lambda: mail(attach=mail(CARD, cte="base64")).as_bytes(),
    "forwarded in base64.eml": lambda: (
        b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
        + base64.encodebytes(mail(CARD, cte="base64").as_bytes())
    ),
    "spaces after each line.eml": lambda: (
        mail(CARD + "\nx" * 99, cte="base64").as_bytes().replace(b"\n", b" \n").replace(b"\n \n", b"\n\n")
    ),
    "second mail.mbox": lambda: (
        b"From a x\nSubject: a\n\nHi\n\nFrom b x\n" + mail(CARD, cte="base64").as_bytes()
    ),
    "mail saved as text.txt": lambda: mail(CARD, cte="base64").as_bytes(),
    "escapes.rtf": lambda: rtf(r"mira\'40exa{\b mple}\u46?com"),
    "header.rtf": lambda: rtf(rf"{{\header\pard {EMAIL}\par}}"),
    "footnote.rtf": lambda: rtf(rf"{{\super\footnote {EMAIL}}}"),
    "comment.rtf": lambda: rtf(r"4111 11{\*\annotation Check}11 1111 1111"),
    "hidden.rtf": lambda: rtf(rf"{{\v {EMAIL}}}"),
    "author.rtf": lambda: rtf(rf"{{\info{{\author {EMAIL}}}}}"),
    "link.rtf": lambda: rtf(rf'{{\field{{\*\fldinst HYPERLINK "mailto:{EMAIL}"}}{{\fldrslt Mira}}}}'),
    "unknown section.rtf": lambda: rtf(rf"{{\*\newthing {EMAIL}}}"),
    "after the end.rtf": lambda: rtf("") + EMAIL.encode(),
    "from WordPad.rtf": lambda: rtf(EMAIL) + b"\r\n\0",
    "rtf saved as.doc": lambda: rtf(r"mira\'40example.com"),
}
ORDINARY = {
    "a.pdf": lambda: pdf_with(lambda writer: writer.add_metadata({"/Producer": "iText 5.5.13.2"})),
    "boxes.pdf": lambda: pdf(text_page("Fine") + ROUND_BOX * 30, b""),
    "a.docx": lambda: docx_with(lambda document: document.add_table(2, 2, "Table Grid")),
    "a.xlsx": lambda: xlsx_with(lambda book, sheet: sheet.write_comment("A1", "Fine")),
    "a.pptx": lambda: pptx_with(lambda slide: set_text(slide.notes_slide.notes_text_frame, "Fine")),
    "a.html": lambda: b'<!DOCTYPE html><html xmlns="http://www.w3.org/1999/xhtml"><p>Fine',
    "icon.html": lambda: (
        f'<svg viewBox="0 0 9 9"><path d="M0 0 Q {CARD}"/><polygon points="{CARD}"/>'.encode()
    ),
    "a.eml": lambda: mail(attach=docx_with(), name="a.docx").as_bytes(),
    "boundary.eml": lambda: (
        b'Content-Type: multipart/mixed; boundary="=4111111111111111="\n\n'
        b"--=4111111111111111=\n\nFine\n--=4111111111111111=--\n"
    ),
    "a.rtf": lambda: rtf(r"{\*\generator Writer 7.4.7.2}{\*\themedata 4111111111111111}"),
}
WITH_A_GAP = {
    "scan with a line of text.pdf": (lambda: pdf(text_page("Page 1") + b" " + SCANNED_PAGE), "pictures"),
    "image.pdf": (lambda: pdf_drawing(pdf_stream(b"\0", Subtype="/Image")), "pictures"),
    "scan in a form.pdf": (lambda: pdf_drawing(pdf_form(SCANNED_PAGE)), "pictures"),
    "scan without resources.pdf": (lambda: pdf_with(without_resources, SCANNED_PAGE), "pictures"),
    "outlines.pdf": (lambda: pdf(text_page("Page 1") + LETTER_OUTLINE * 8), "drawings"),
    "unmapped font.pdf": (lambda: pdf_with(with_unmapped_font, text_page("abcd")), "font"),
    "missing font.pdf": (lambda: pdf(text_page("Fine").replace(b"F1", b"F2")), "could not be read"),
    "3d.pdf": (lambda: pdf_annotation(Subtype="/3D", Model=pdf_stream(b"\0")), "kind that is not read"),
    "password.pdf": (lambda: pdf_with(lambda writer: writer.encrypt("secret")), "encrypted"),
    "picture.docx": (lambda: docx_with(lambda document: document.add_picture(io.BytesIO(PNG))), "pictures"),
    "unknown part.docx": (lambda: with_part(docx_with(), "word/new.bin", b"\0\1\2"), "kind that is not read"),
    "damaged part.docx": (lambda: with_part(docx_with(), "word/new.xml", "<a>"), "damaged"),
    "cut short.docx": (lambda: docx_with()[:9000], "damaged"),
    "ink.pptx": (lambda: with_part(pptx_with(), "ppt/ink/ink1.xml", "<ink/>"), "handwriting"),
    "password.xlsx": (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "encrypted Office files"),
    "a.zip": (lambda: with_part(b"", "a.txt", "Fine"), "archive"),
    "picture.html": (lambda: b'<img src="data:image/png;base64,%s">' % base64.b64encode(PNG), "pictures"),
    "picture.eml": (lambda: mail(attach=PNG, name="a.png").as_bytes(), "pictures"),
    "unknown encoding.eml": (lambda: b"Content-Transfer-Encoding: x-new\n\nabc", "unknown encoding"),
    "deep.eml": (lambda: nested_mail(6).as_bytes(), "deep"),
    "picture.rtf": (lambda: rtf(rf"{{\pict\pngblip {PNG.hex()}}}"), "pictures"),
    "binary picture.rtf": (lambda: rtf(r"{\pict\pngblip\bin3 }}}}"), "pictures"),
    "object.rtf": (lambda: rtf(r"{\object{\*\objdata 0105}}"), "embedded object"),
}
SEARCH = pii(["Email", "CreditCardNumber", "USSocialSecurityNumber", "IPAddress", "URL"], local=True)


@pytest.fixture
def text_of(client, written):
    async def read(name, data):
        texts = []
        check = custom_check(lambda text: bool(texts.append(text)), applies_to="Files")
        assert statuses(await client.evaluate(check, "", attachments=written(name, data))) == ["accepted"]
        return texts[0]

    return read


@pytest.mark.parametrize("name", HOLDING_A_VALUE)
async def test_a_value_is_found(client, written, name):
    path = written(name, HOLDING_A_VALUE[name]())
    assert statuses(await client.evaluate(SEARCH, "Hello", attachments=path)) == ["flagged"]
    assert (await read_file(path, 30)).gap is None


@pytest.mark.parametrize("name", ORDINARY)
async def test_an_ordinary_file_counts_as_read_and_its_layout_is_not_taken_for_data(client, written, name):
    verdict = await client.evaluate(SEARCH, "Hello", attachments=written(name, ORDINARY[name]()))
    assert (verdict.passed, verdict.degraded) == (True, False)


@pytest.mark.parametrize("name", WITH_A_GAP)
async def test_a_file_with_a_part_that_was_not_read_is_degraded(client, written, name):
    make, cause = WITH_A_GAP[name]
    verdict = await client.evaluate(SEARCH, "Hello", attachments=(path := written(name, make())))
    assert (verdict.degraded, statuses(verdict)) == (True, ["rejected"])
    assert cause in (await read_file(path, 30)).gap


async def test_the_log_gives_the_cause_of_a_gap_and_nothing_of_the_file(client, written, caplog):
    path = written("mira.docx", with_part(docx_with(), "word/mira.xml", "<mira>"))
    with caplog.at_level("INFO", "guardtrace"):
        await client.evaluate(SEARCH, "Hello", attachments=path)
    assert "Guardrail 'PII' could not read all of a file as text: a part of the Office file is" in caplog.text
    assert "mira" not in caplog.text


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.html", lambda: b'<img src="https://elsewhere.example/a?b=1&amp;c=2">'),
        ("a.pdf", lambda: pdf_annotation(Subtype="/Link", A={"URI": LINK})),
        ("a.docx", lambda: docx_with(lambda d: d.part.relate_to(LINK, "image", is_external=True))),
        ("a.xlsx", lambda: xlsx_with(lambda book, sheet: sheet.write_url("B2", LINK, string="Here"))),
        ("a.rtf", lambda: rtf(rf'{{\field{{\*\fldinst INCLUDEPICTURE "{LINK}"}}}}')),
    ],
)
async def test_the_target_of_a_link_or_image_is_in_the_text(text_of, name, make):
    assert LINK in await text_of(name, make())


async def test_a_sheet_reads_as_csv_with_values_as_its_cells_show_them(text_of):
    def fill(book, sheet):
        sheet.write_row("B1", ["Phone", "Empty", "Born", "Share"])
        sheet.write("A2", "Holt, Mira")
        sheet.write("B2", 2125550123, book.add_format({"num_format": "[<=9999999]###-####;(###) ###-####"}))
        sheet.write("D2", datetime.date(1990, 1, 2), book.add_format({"num_format": 14}))
        sheet.write("E2", 0.1 + 0.2)

    assert (await text_of("a.xlsx", xlsx_with(fill))).splitlines()[:3] == [
        "Sheet: Sheet1",
        "Heading,Phone,Empty,Born,Share",
        '"Holt, Mira",(212) 555-0123,,1990-01-02,0.3',
    ]


async def test_rtf_is_read_in_any_script(text_of):
    body = r"Gr\'fc\'dfe \u26085?\u26412? \u-10179?\u-8704?"
    assert (await text_of("a.rtf", rtf(body))).strip() == "Dear reader Grüße 日本 😀"


@pytest.mark.parametrize(
    ("library", "name", "make"),
    [
        ("pypdf", "a.pdf", pdf_with),
        ("pypdf", "a.eml", lambda: mail(attach=pdf_with()).as_bytes()),
        ("striprtf", "a.rtf", lambda: rtf("")),
    ],
)
async def test_a_missing_library_leaves_a_gap_that_names_the_extra(written, monkeypatch, library, name, make):
    path = written(name, make())
    monkeypatch.setitem(sys.modules, library, None)
    document = await read_file(path, 30)
    assert f"needs {library}, from guardtrace's `documents`" in document.gap
    assert document.missing_extra == document.gap
