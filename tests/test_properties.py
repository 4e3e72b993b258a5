"""Seeded and quick by default. `--hypothesis-profile fuzz` runs them long and unseeded."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from served.analysis.parsing import Parsed, read
from served.errors import RequestError
from served.ledger import bodies, facts
from served.ledger.store import Ledger
from served.ledger.verify import first_problem
from served.prompt.clients import CLIENTS, client_for
from served.prompt.parts import to_part
from served.prompt.split import split
from served.records import Arrival, Condition, Counts, Ending, ReplyText
from served.warm.prompt_key import prompt_key_of
from served.wire import APIS, body, policy
from served.wire.reply import Reply
from served.wire.reshape import REPAIRS
from served.wire.tags import parse_tags
from tests.support import shapes

FRAGMENTS = [b'{"role"', b'"tools"', b"\\n#", b"\xff\x00", b"x" * 800, b"y" * 3000]
raw_bodies = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=20), max_size=30).map(b"".join)
KEYS = [
    "role",
    "content",
    "type",
    "text",
    "name",
    "tools",
    "function",
    "input",
    "output",
    "call_id",
    "tool_calls",
    "source",
    "namespace",
    "usage",
    "error",
]
WORDS = [
    "user",
    "system",
    "assistant",
    "developer",
    "tool",
    "text",
    "tool_use",
    "tool_result",
    "function",
    "function_call",
    "namespace",
    "image",
]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


DEMANDING = Condition(
    pin=True, max_output_tokens=2, template_repairs=tuple(REPAIRS), effort_levels=("low",), modalities=("vision",)
)
SAID = ReplyText(reasoning="", text="Said.", tool_calls=())


@contextlib.contextmanager
def scratch_ledger(*stored):
    with tempfile.TemporaryDirectory() as directory, Ledger(Path(directory), create=True) as ledger:
        ledger.run("PRAGMA synchronous = OFF")
        for raw in stored:
            facts.end(
                ledger,
                facts.arrive(ledger, Arrival(time=1.5, api="chat"), raw),
                Ending(time=2.5, outcome="ok", counts=Counts(prompt_tokens=7)),
                SAID,
            )
        yield ledger


def damaged(data, document):
    """The document with one value, anywhere in it, replaced."""
    places, pending = [], [document]
    while pending:
        node = pending.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = data.draw(st.sampled_from(places))
    node[key] = data.draw(values)
    return document


@given(st.lists(raw_bodies, min_size=1, max_size=4))
def test_any_body_comes_back_byte_for_byte(stored):
    with scratch_ledger(*stored) as ledger:
        assert [bodies.load(ledger, number + 1) for number in range(len(stored))] == stored


TAMPERINGS = [
    "UPDATE facts SET data = replace(data, '.5', '.6') WHERE seq = :n",
    "UPDATE facts SET data = data || :junk WHERE seq = :n",
    "UPDATE facts SET subject = subject + 100 WHERE seq = :n",
    "UPDATE facts SET type = type || 'x' WHERE seq = :n",
    "UPDATE facts SET type = CAST(type AS BLOB) WHERE seq = :n",
    "UPDATE facts SET hash = :junk WHERE seq = :n",
    "UPDATE facts SET seq = 100 WHERE seq = :n",
    "DELETE FROM facts WHERE seq = :n",
    "DELETE FROM facts WHERE seq >= :n",
    "DELETE FROM bodies WHERE request = (:n + 1) / 2",
    "DELETE FROM replies WHERE request = (:n + 1) / 2",
    "UPDATE replies SET data = :junk WHERE request = (:n + 1) / 2",
    "UPDATE replies SET data = (SELECT data FROM pieces WHERE id = 1) WHERE request = (:n + 1) / 2",
    "DELETE FROM pieces WHERE id = (:n + 1) / 2",
    "UPDATE pieces SET data = :junk WHERE id = (:n + 1) / 2",
    "UPDATE bodies SET pieces = (SELECT pieces FROM bodies WHERE request = 4) WHERE request = (:n + 1) / 2",
]


@pytest.mark.parametrize("sql", TAMPERINGS)
@given(st.integers(1, 6), st.sampled_from([b" ", b"\xff", "x"]))
def test_any_tampering_is_found_and_the_first_record_is_named(sql, number, junk):
    with scratch_ledger(b"one", b"two", b"three", b"four") as ledger:
        seq, digest = facts.head(ledger)
        assert first_problem(ledger, [(seq, digest.hex())]) is None
        ledger.db.execute(sql, {"n": number, "junk": junk})
        named = number if " facts " in sql else (number + 1) // 2 * 2 - (" replies " not in sql)
        assert first_problem(ledger, [(seq, digest.hex())]).startswith(f"record {named} ")


@given(st.data(), st.sampled_from(shapes.CLIENTS), st.sampled_from(list(APIS.values())))
def test_any_json_is_repaired_or_refused_and_can_be_analysed(data, client, other_api):
    path, sent, headers = shapes.Run(client, base_tokens=8, tool_tokens=2, session="s").turn(call_id="c").request()
    sent = json.loads(json.dumps(damaged(data, sent)))
    untouched = json.dumps(sent)
    for api in (other_api, next(api for api in APIS.values() if path.startswith(api.path))):
        with contextlib.suppress(RequestError):
            policy.fit(api, fitted := api.repair(sent), DEMANDING)
            repaired = fitted.body
            prompt_key = prompt_key_of(api.conversation(repaired), api.template_options(repaired))
            place = prompt_key.line_start(data.draw(st.integers(0, len(prompt_key.data))))
            assert not (prompt_key.is_first_request and place) or json.loads(prompt_key.as_request(place))
        conversation = api.conversation(sent)
        parsed = Parsed(client_for(headers, conversation), conversation)
        identity = read(Arrival(time=0, api=api.name, headers=headers), parsed).identity
        assert all(to_part(section, identity, 1, estimated=True).digest for section in split(*parsed[:2]))
    assert json.dumps(sent) == untouched


@given(st.data(), st.sampled_from(["chat", "messages", "responses"]))
def test_any_event_can_be_read(data, name):
    api, reply = APIS[name], Reply()
    for event in damaged(
        data, api.canned("m", Counts(prompt_tokens=3, cached_tokens=1, output_tokens=2), "Hi", ("f", {}))[1]
    ):
        api.read(body.as_object(event), reply)
    assert all(isinstance(text, str) for call in reply.calls.values() for text in (call.id, call.name))


LINES = [
    line
    for client in shapes.CLIENTS
    for line in json.dumps(shapes.Run(client, base_tokens=2, files={"./AGENTS.md": ""}, skills=["s"]).request()[1])
    .replace('"', "\\n")
    .split("\\n")
]


@given(st.lists(st.sampled_from(sorted(set(LINES))) | st.text(max_size=5), max_size=30).map("\n".join))
def test_the_sections_of_any_text_add_up_to_it(text):
    for client, role in itertools.product(CLIENTS, ("system", "user")):
        sections = client.split(role, text)
        assert sections is None or "".join(section.text for section in sections) == text


@given(
    st.text("ab=,% /\n\u00e9F", max_size=12),
    st.binary(max_size=12) | st.text('{}[]":\\ud8a0', max_size=14).map(str.encode),
)
def test_any_tags_and_any_bytes_are_taken_or_refused(tags, raw):
    with contextlib.suppress(RequestError):
        assert all(value.isprintable() for value in parse_tags(tags).values())
    with contextlib.suppress(RequestError):
        assert isinstance(body.decode(raw)[0], dict)
