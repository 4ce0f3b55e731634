"""The tests of a tracked repository, run again with a server between the clone and the store."""

from contextlib import ExitStack

import pytest

import salience
from tests.git.test_sharing import (  # noqa: F401
    test_each_branch_has_the_version_in_its_tree,
    test_identical_notes_are_served_once,
)
from tests.git.test_sync import (  # noqa: F401
    repo,
    test_debt_location_is_per_worktree,
    test_debt_tracks_moved_comment_and_resolves_on_deletion,
    test_deleted_symbol_is_stale_but_renamed_file_is_not,
    test_each_worktree_sees_only_reachable_memories,
    test_interrupted_init_resumes,
    test_later_minimum_version_supersedes_until_reverted,
    test_path_history_has_only_previous_names_of_same_file,
    test_pinned_memory_is_detached_from_unreachable_commit,
    test_reading_settings_does_not_run_git_or_write,
    test_rewrite_keeps_one_copy_with_user_changes,
)
from tests.helpers.api_server import create_secret


@pytest.fixture
def open_store(url, server_store):
    with ExitStack() as stack:
        secret = create_secret(server_store)
        yield lambda **options: stack.enter_context(salience.open(url, token=secret, **options))


@pytest.fixture
def tracking_store(repo, open_store):  # noqa: F811
    store = open_store(directory=repo.path)
    store.repository.init()
    return store


@pytest.fixture
def author(tracking_store):
    return tracking_store
