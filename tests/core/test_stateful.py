"""Any sequence of changes, reopenings, exports and imports agrees with a simple model."""

import io
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

WORDS = ("apple", "brick", "cloud", "drum")
TEXTS = st.sampled_from(WORDS)
INDEXES = st.integers(0, 9)


@dataclass
class Fact:
    text: str
    key: str | None
    status: str = "active"
    earlier_texts: list = field(default_factory=list)
    replaced: set = field(default_factory=set)


class StoreStateMachine(RuleBasedStateMachine):
    def __init__(self, open_store, clock, names):
        super().__init__()
        self.open_store = open_store
        self.clock = clock
        self.names = names
        self.store = open_store(namespace=next(names))
        self.facts = {}
        self.backup = None

    def teardown(self):
        self.store.close()

    def get_live_facts(self):
        return {id: fact for id, fact in self.facts.items() if fact.status == "active"}

    def select_fact(self, index):
        self.clock.advance(minutes=1)
        if not self.facts:
            self.remember(WORDS[0], None)
        return list(self.facts.items())[index % len(self.facts)]

    def record_supersession(self, old, new):
        self.facts[old].status = "superseded"
        self.facts[new].replaced.add(old)

    def supersede_key_holders(self, id):
        for other, fact in self.get_live_facts().items():
            if other != id and fact.key is not None and fact.key == self.facts[id].key:
                self.record_supersession(other, id)

    def export_bytes(self):
        out = io.StringIO()
        self.store.export_to(out)
        return out.getvalue().encode()

    @initialize(text=TEXTS)
    def add_first_memory(self, text):
        self.remember(text, "k")

    @rule(text=TEXTS, key=st.sampled_from([None, "k"]))
    def remember(self, text, key, supersedes=None):
        self.clock.advance(minutes=1)
        duplicate_ids = [
            id for id, fact in self.get_live_facts().items() if (fact.text, fact.key) == (text, key)
        ]
        id = self.store.remember(text, key=key, supersedes=supersedes).id
        assert id in duplicate_ids if duplicate_ids else id not in self.facts
        self.facts.setdefault(id, Fact(text, key))
        if supersedes not in (None, id):
            self.record_supersession(supersedes, id)
        self.supersede_key_holders(id)

    @rule(index=INDEXES, text=TEXTS)
    def supersede(self, index, text):
        id, fact = self.select_fact(index)
        if fact.status != "superseded":
            self.remember(text, None, supersedes=id)

    @rule(index=INDEXES, text=TEXTS)
    def update(self, index, text):
        id, fact = self.select_fact(index)
        self.store.update(id, content=text)
        if text != fact.text:
            fact.earlier_texts.append(fact.text)
            fact.text = text

    @rule(index=INDEXES)
    def reverse(self, index):
        id, fact = self.select_fact(index)
        self.store.reverse(id)
        fact.status = "reversed"

    @rule(index=INDEXES)
    def restore(self, index):
        id, fact = self.select_fact(index)
        self.store.restore(id)
        fact.status = "active"
        self.supersede_key_holders(id)

    @rule(index=INDEXES)
    def forget(self, index):
        id, _ = self.select_fact(index)
        to_delete = [id]
        row_count = 0
        while to_delete:
            if fact := self.facts.pop(to_delete.pop(), None):
                to_delete += fact.replaced
                row_count += 1 + len(fact.earlier_texts)
        assert self.store.forget(id) == row_count
        self.backup = None  # importing it would restore them

    @rule()
    def reopen(self):
        self.store.close()
        self.store = self.open_store(namespace=self.store.namespace)

    @rule()
    def export(self):
        self.backup = self.export_bytes()

    @rule()
    def import_earlier_export(self):
        report = self.store.import_from(self.backup or self.export_bytes())
        assert (report.added, report.updated) == (0, 0)

    @rule()
    def switch_to_imported_copy(self):
        files = self.backup or b"", self.export_bytes()
        self.store.close()
        self.store = self.open_store(namespace=next(self.names))
        for data in files:
            self.store.import_from(data)

    @invariant()
    def assert_matches_model(self):
        expected = Counter((fact.text, fact.status) for fact in self.facts.values())
        expected.update((t, "superseded") for f in self.facts.values() for t in f.earlier_texts)
        assert Counter((m.content, m.status) for m in self.store.query(all=True)) == expected
        live = {id: fact.text for id, fact in self.get_live_facts().items()}
        assert {memory.id: memory.content for memory in self.store.query()} == live
        for word in WORDS:
            hits = self.store.recall(word, mode="keyword", k=100, track=False)
            assert {hit.memory.id for hit in hits} == {id for id in live if live[id] == word}
        hits = self.store.recall(WORDS[0], mode="vector", k=100, track=False)
        assert {hit.memory.id for hit in hits} == live.keys()


def test_store_matches_reference_model(open_store, clock):
    names = (f"run-{number}" for number in count())
    run_state_machine_as_test(
        lambda: StoreStateMachine(open_store, clock, names),
        settings=settings(max_examples=10, stateful_step_count=25),
    )
