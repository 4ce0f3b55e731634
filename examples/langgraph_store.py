"""Salience as a LangGraph store. Needs `pip install 'salience[langgraph]'`."""

import salience
from salience.adapters.langgraph import SalienceStore

with salience.open(":memory:") as memories:  # pass a path to persist them
    store = SalienceStore(memories)  # pass it to a graph with `builder.compile(store=store)`

    store.put(("users", "u1"), "food", {"text": "Is allergic to peanuts"})
    store.put(("users", "u1"), "editor", {"text": "Writes code in Vim"})
    store.put(("users", "u2"), "food", {"text": "Eats peanuts every day"})

    [item] = store.search(("users", "u1"), query="Can they eat peanuts?", limit=1)
    print(item.key, item.value)
