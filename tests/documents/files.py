"""Makes documents of each format."""

import base64
import io
import zipfile
from email.message import EmailMessage

import docx
import pptx
import xlsxwriter
from pypdf import PdfWriter
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, StreamObject, TextStringObject

from tests.sandbox.pdfs import pdf, text_page

EMAIL = "mira.holt@example.com"
CARD = "4111 1111 1111 1111"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def unchanged(_):
    pass


def saved(save):
    save(output := io.BytesIO())
    return output.getvalue()


def docx_with(edit=unchanged):
    document = docx.Document()
    document.add_paragraph("Dear reader")
    edit(document)
    return saved(document.save)


def docx_paragraph(runs):
    """A DOCX whose paragraph has this XML."""
    markup = f"<w:p {docx.oxml.ns.nsdecls('w')}>{runs}</w:p>"
    return docx_with(lambda document: document.element.body.insert(0, docx.oxml.parse_xml(markup)))


def xlsx_with(edit=lambda book, sheet: None):
    with xlsxwriter.Workbook(output := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "Heading")
        edit(book, sheet)
    return output.getvalue()


def pptx_with(edit=unchanged):
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.title.text = "Agenda"
    edit(slide)
    return saved(presentation.save)


def with_part(archive, name, content):
    with zipfile.ZipFile(output := io.BytesIO(archive), "a", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr(name, content)
    return output.getvalue()


def pdf_with(edit=unchanged, *pages):
    writer = PdfWriter(clone_from=io.BytesIO(pdf(text_page("Cover"), *pages)))
    edit(writer)
    return saved(writer.write)


def pdf_value(value):
    """A string that starts with a slash is a name."""
    if type(value) is dict:
        return DictionaryObject({NameObject(f"/{key}"): pdf_value(each) for key, each in value.items()})
    if type(value) is list:
        return ArrayObject(map(pdf_value, value))
    if type(value) is str:
        return NameObject(value) if value.startswith("/") else TextStringObject(value)
    return value


def pdf_stream(data, **entries):
    stream = StreamObject()
    stream.set_data(data)
    stream.update(pdf_value(entries))
    return stream


def pdf_form(operators):
    font = {"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Courier"}
    return pdf_stream(operators, Subtype="/Form", Resources={"Font": {"F1": font}})


def pdf_annotation(**entries):
    return pdf_with(lambda writer: writer.pages[0].update(pdf_value({"Annots": [entries]})))


def pdf_catalogue(**entries):
    return pdf_with(lambda writer: writer.root_object.update(pdf_value(entries)))


def pdf_drawing(stream):
    """A PDF whose second page has some text, and draws this object."""

    def edit(writer):
        writer.pages[1]["/Resources"].update(pdf_value({"XObject": {"X": stream}}))

    return pdf_with(edit, text_page("Page 2") + b" /X Do")


def slow_pdf():
    """Some 40 kB, in which one page has three million operators."""

    def compress(writer):
        writer.pages[1].compress_content_streams()

    return pdf_with(compress, b"BT /F1 9 Tf (a) Tj ET\n" * 750_000)


def mail(body="Hello", *, attach=None, name="a.bin", subject="Order", **options):
    message = EmailMessage()
    message["Subject"] = subject
    message.set_content(body, **options)
    if isinstance(attach, bytes):
        message.add_attachment(attach, "application", "octet-stream", filename=name)
    elif attach is not None:
        message.add_attachment(attach)
    return message


def rtf(body):
    return (
        r"{\rtf1\ansi\ansicpg1252\deff0{\fonttbl{\f0\fcharset0 Calibri;}}Dear reader " + body + "}"
    ).encode()
