"""Presidio's endpoints for LiteLLM, on its real email recognizer and anonymizer. Arguments: host, port."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tldextract
from presidio_analyzer.predefined_recognizers import EmailRecognizer
from presidio_anonymizer import AnonymizerEngine, RecognizerResult

# The recognizer would download the list of public suffixes. This uses the packaged copy.
tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
_FIELDS = ("entity_type", "start", "end", "score")


def analyze(body):
    results = EmailRecognizer().analyze(body["text"], ["EMAIL_ADDRESS"], None)
    return json.dumps([{field: getattr(each, field) for field in _FIELDS} for each in results])


def anonymize(body):
    results = [RecognizerResult.from_json(each) for each in body["analyzer_results"]]
    return AnonymizerEngine().anonymize(body["text"], results).to_json()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = {"/analyze": analyze, "/anonymize": anonymize}[self.path](body)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(reply.encode())


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
