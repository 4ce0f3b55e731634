from contextlib import ExitStack

import pytest

import salience
from salience.server.api.app import create_app
from tests.helpers.fakes import embed_bag_of_words
from tests.helpers.remote import serve_in_thread


@pytest.fixture
def server_store(request, clock):
    """The server's store. An indirect parameter names the fixture of its location."""
    location = request.getfixturevalue(getattr(request, "param", "path"))
    with salience.open(location, embedder=embed_bag_of_words, clock=clock) as store:
        yield store


@pytest.fixture
def url(server_store):
    with serve_in_thread(create_app(server_store, rate=10**6)) as server_url:
        yield server_url


@pytest.fixture
def open_remote(url, server_store):
    """Opens a remote store with a new token, and closes it afterwards."""
    with ExitStack() as stack:

        def open_with_token(access="write", **token_options):
            _, secret = server_store.tokens.create(access, **token_options)
            return stack.enter_context(salience.open(url, token=secret))

        yield open_with_token


@pytest.fixture(autouse=True)
def no_sync_deadline(monkeypatch):
    """Lets each call finish its sync, however slow the requests are."""
    monkeypatch.setattr("salience.git.sync.context.INCREMENTAL_SYNC_SECS", 3600)
