"""Each contender, as a function from a text to the start and end of each name. All use one thread."""

from guardtrace import GuardrailClient, pii

PIPELINE_MODEL = "dslim/bert-base-NER"


def guardtrace():
    """The whole evaluation, as a user calls it."""
    check, client = pii(["Person"], local=True), GuardrailClient()
    return lambda text: [(found.start, found.end) for found in client.evaluate_sync(check, text).findings]


def presidio():
    """Its default analyzer, which uses spaCy's en_core_web_lg."""
    from presidio_analyzer import AnalyzerEngine

    analyzer = AnalyzerEngine()
    return lambda text: [(found.start, found.end) for found in analyzer.analyze(text, "en", ["PERSON"])]


def transformers():
    """The cased sibling of our default model, which is as large, in full precision."""
    import torch
    from transformers import pipeline

    torch.set_num_threads(1)
    find = pipeline("ner", PIPELINE_MODEL, aggregation_strategy="simple", device="cpu")
    return lambda text: [(each["start"], each["end"]) for each in find(text) if each["entity_group"] == "PER"]
