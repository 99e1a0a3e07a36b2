"""The two detectors, each as a function from a text to its findings."""

import tldextract
from presidio_analyzer import EntityRecognizer
from presidio_analyzer import predefined_recognizers as recognizers

from guardtrace import Finding, GuardrailClient, pii

RECOGNIZERS = {
    "Email": recognizers.EmailRecognizer,
    "PhoneNumber": recognizers.PhoneRecognizer,
    "CreditCardNumber": recognizers.CreditCardRecognizer,
    "InternationalBankingAccountNumber": recognizers.IbanRecognizer,
    "USSocialSecurityNumber": recognizers.UsSsnRecognizer,
    "USIndividualTaxpayerIdentification": recognizers.UsItinRecognizer,
    "ABARoutingNumber": recognizers.AbaRoutingRecognizer,
    "IPAddress": recognizers.IpRecognizer,
    "URL": recognizers.UrlRecognizer,
}


def guardtrace(entities=tuple(RECOGNIZERS)):
    """The whole evaluation, as a user calls it."""
    check, client = pii(entities, local=True), GuardrailClient()
    return lambda text: client.evaluate_sync(check, text).findings


def presidio(least_score, entities=tuple(RECOGNIZERS)):
    """The recognizers with their defaults, called directly, so that no language model slows them."""
    # The email recognizer would download the list of public suffixes. This uses the packaged copy.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    made = {entity: RECOGNIZERS[entity]() for entity in entities}

    def find(text):
        return [
            Finding(entity, result.start, result.end)
            for entity, recognizer in made.items()
            for result in EntityRecognizer.remove_duplicates(
                recognizer.analyze(text, recognizer.supported_entities, None)
            )
            if result.score >= least_score
        ]

    return find
