import io

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

SCANNED_PAGE = b"BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI\n"


def text_page(text):
    return f"BT /F1 12 Tf 10 10 Td ({text}) Tj ET".encode()


def pdf(*pages):
    writer = PdfWriter()
    font = _dictionary(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Courier")
    )
    for operators in pages:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F1=font))
        contents = ContentStream(None, writer)
        contents.set_data(operators)
        page.replace_contents(contents)
    output = io.BytesIO()
    writer.write(output)
    return output.getvalue()


def _dictionary(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})
