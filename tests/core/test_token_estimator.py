"""The estimate against counts measured with o200k."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.core.context.token_estimator import count_tokens

ENGLISH = [
    (
        "We moved the billing service to its own database because the nightly report"
        "s kept locking the orders table, and customers noticed the delay.",
        25,
    ),
    (
        "She said that the team would rather wait for the next release than patch th"
        "e library by hand, so the upgrade is planned for the spring.",
        28,
    ),
]
OTHER = [
    ("- Use tRPC for internal APIs (k3x9q2mf, 2026-03-04)", 24),
    ("- Keep it (qzxjvkwp, 2026-03-04)", 19),
    ("def total(rows):\n    return sum(r.price * r.qty for r in rows if r.ok)\n", 20),
    ("const { data } = await api.get<User[]>(`/users/${id}`);", 17),
    ("内部接口统一使用远程调用，数据库迁移必须先经过评审。", 17),
    ("部署前請先備份資料庫，並確認權限設定。", 15),
    ("本番環境へのデプロイは火曜日に行います。", 15),
    ("배포 전에 데이터베이스를 반드시 백업하세요.", 12),
    ("Перед выпуском обязательно сделайте резервную копию базы.", 12),
    ("กรุณาสำรองฐานข้อมูลก่อนเริ่มใช้งานทุกครั้ง", 15),
    ("रिलीज़ से पहले डेटाबेस का बैकअप ज़रूर लें।", 18),
    ("Die Datenbankverbindung wird nach Zeitüberschreitungen neu aufgebaut.", 15),
    ("Shipped 🎉🦀🧪 👩‍💻 🇩🇪", 19),
    ("2ac89889f4cc330eabd50f295dcef02828522c69", 20),
    ("3f2a9c1e-7b4d-4e8a-9c21-5d6f7a8b9c0d", 35),
    ("https://example.com/v2/orders?id=81723&sort=-created_at#top", 18),
    ("1 22 333 4444 3.14159 1,000,000 -0.5e-10", 26),
]


@pytest.mark.parametrize(("text", "measured"), ENGLISH + OTHER)
def test_estimate_is_between_one_and_two_times_measured(text, measured):
    assert measured <= count_tokens(text) <= 2 * measured


@pytest.mark.parametrize(("text", "measured"), ENGLISH)
def test_english_estimate_is_within_a_third_of_measured(text, measured):
    assert measured / count_tokens(text) >= 0.75


def test_only_empty_text_has_zero_tokens():
    assert count_tokens("") == 0
    assert all(count_tokens(text) for text in (" ", "\n", "\t", "\ud800"))


@settings(derandomize=True)
@given(st.lists(st.text()))
def test_estimate_is_subadditive_over_lines(lines):
    assert count_tokens("\n".join(lines)) <= sum(count_tokens(line + "\n") for line in lines)
