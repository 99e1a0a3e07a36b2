from guardtrace._uipath import eager, pool
from tests.support import BAD, inputs, judge


async def test_a_write_that_fills_the_socket_is_finished_later(service, client, monkeypatch):
    monkeypatch.setattr(eager, "_SMALL_BYTES", 2**30)
    monkeypatch.setattr(pool, "CHUNK_BYTES", 2**30)
    text = "é" * 9_000_000 + BAD
    assert not await client.evaluate(judge(), text)
    assert len(inputs(service)[0]) == len(text)
