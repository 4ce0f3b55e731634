"""Captured turns in a context."""

REASON = "Floats lost a cent on refunds."
STEPS = "\n\n".join(f"Step {number}: edit the helper and run its tests." for number in range(60))
PLAN = f"# Store amounts as integers\n\n{REASON}\n\n{STEPS}\n\nLast, migrate the invoice column."


def test_excerpt_of_a_plan_has_its_opening_and_the_match(project_store):
    project_store.sessions.record_exchange("s1", client="codex", prompt=PLAN)
    text = project_store.context("Why did we migrate the invoice column?", budget=500).text
    assert REASON in text
    assert "migrate the invoice column" in text
    assert "Step 30" not in text


def test_similar_plan_does_not_mark_another_as_outdated(store, clock):
    for session, plan in ("s1", PLAN), ("s2", PLAN.replace("integers", "decimals")):
        store.sessions.record_exchange(session, client="codex", prompt=plan)
        clock.advance(days=1)
    context = store.context("Why do we store amounts as integers?")
    assert len(context.memories) == 2
    assert "outdated" not in context.text


def test_prompt_gets_a_turn_only_if_the_turn_may_answer_it(project_store):
    project_store.sessions.record_exchange("s1", client="codex", prompt=PLAN, reply="Done.")
    project_store.sessions.record_exchange("s1", client="codex", prompt="commit")
    assert REASON in project_store.context("Why are amounts integers?", unsolicited=True).text
    for prompt in "commit", "How do I split a pane in tmux?":
        assert project_store.context(prompt, unsolicited=True).text == ""


def test_short_answer_outranks_plans_that_contain_its_words(project_store):
    sessions = project_store.sessions
    details = "\n\n".join(f"{word}: {STEPS[:650]}" for word in ("Webhook", "Retry", "Timeout"))
    for number in range(4):
        plan = f"# Plan {number}\n\n{STEPS[:650]}\n\n{details}"
        sessions.record_exchange(f"plan{number}", client="codex", prompt=plan, reply="Done.")
    answer = "The webhook retry hit its timeout because the queue was paused."
    sessions.record_exchange("s1", client="codex", reply=answer)

    context = project_store.context("Why did my webhook retry hit a timeout?", unsolicited=True)
    assert context.memories[0].content == answer


def test_commits_do_not_displace_the_turn_that_answers(project_store):
    commit = "Change the refund rounding of invoice %d. " + "Refund rounding is changed. " * 20
    project_store.remember_many({"content": commit % n, "type": "commit"} for n in range(20))
    project_store.sessions.record_exchange("s1", client="codex", prompt=PLAN, reply="Done.")
    assert REASON in project_store.context("Why did refunds lose a cent?", budget=500).text


def test_routine_replies_and_one_word_prompts_are_served_at_most_once(project_store):
    for number in range(5):
        reply = f"The commit passed the hook, with {number} tests."
        project_store.sessions.record_exchange(
            f"s{number}", client="codex", prompt="commit", reply=reply
        )
    [memory] = project_store.context("Which hook checks a commit?").memories
    assert memory.role == "assistant"
