"""Collect the facts about a project from the modules of this package."""

from collections.abc import Sequence

from salience.git.code.snapshot import Snapshot
from salience.git.project.ci_checks import find_ci_checks
from salience.git.project.facts import ProjectDirectory, ProjectFact
from salience.git.project.guidelines import find_rules
from salience.git.project.policies import RecentCommit, find_policies
from salience.git.project.stack import find_stack
from salience.git.project.workspaces import find_workspaces


def find_project_facts(snapshot: Snapshot, commits: Sequence[RecentCommit]) -> list[ProjectFact]:
    """Return the facts about the files of `snapshot` and its recent `commits`, newest first."""
    root = ProjectDirectory(snapshot)
    # Where a guide and a derived policy have the same topic, the project's own words are kept.
    rules = {fact.key: fact for fact in (*find_policies(root, commits), *find_rules(root))}
    return [*find_stack(snapshot), *find_workspaces(root), *find_ci_checks(root), *rules.values()]
