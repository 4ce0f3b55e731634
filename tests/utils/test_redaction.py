"""Secrets are replaced, and everything else stays. Fakes are joined so that scanners pass them."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.utils.redaction import redact_data, redact_text

RANDOM = "q7Zk2Lm9" + "Xw4Rt8Bv" + "1Nc6Hy3J" + "d5Fs0GpA" + "e2Ui"
AWS = "AK" + "IA" + RANDOM[:16].upper()
GITHUB = "gh" + "p_" + RANDOM
BEGIN, END = ("-----" + edge + " RSA PRIV" + "ATE KEY-----" for edge in ("BEGIN", "END"))

TOKENS = [
    ("aws-key", AWS),
    ("github-token", GITHUB),
    ("github-token", "github" + "_pat_" + RANDOM + "_" + RANDOM),
    ("gitlab-token", "gl" + "pat-" + RANDOM[:20]),
    ("anthropic-key", "sk-" + "ant-api03-" + RANDOM),
    ("api-key", "sk-" + "proj-" + RANDOM),
    ("api-key", "sk-" + "abcdefghijklmnopqrstuvwxyz"),
    ("api-key", "gs" + "k_" + RANDOM),
    ("stripe-key", "sk_" + "live_" + RANDOM[:24]),
    ("slack-token", "xo" + "xb-1234567890-" + RANDOM[:24]),
    ("google-key", "AI" + "za" + RANDOM[:35]),
    ("npm-token", "np" + "m_" + RANDOM),
    ("pypi-token", "py" + "pi-AgE" + RANDOM),
    ("huggingface-token", "h" + "f_" + RANDOM),
    ("sendgrid-key", "S" + "G." + RANDOM[:22] + "." + RANDOM),
    ("vault-token", "hv" + "s." + RANDOM),
    ("telegram-token", "123456789:" + "AA" + RANDOM),
    ("jwt", "ey" + "JhbGciOiJIUzI1NiJ9.ey" + "JzdWIiOiIxIn0." + RANDOM),
    ("private-key", f"{BEGIN}\n{RANDOM}\n{RANDOM}\nAb==\n{END}"),
    ("private-key", f"{BEGIN}\\n{RANDOM}\\n{END}"),
    ("private-key", f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{RANDOM}\n{RANDOM}"),
]

NAMED = [
    ("postgres://app:{}@db.internal/app", "hunter2", "url-password"),
    ("redis://:{}@cache:6379", "p@ss/w0rd", "url-password"),
    ("mysql://root:{}@db, ask ann@example.com", "12345", "url-password"),
    ("https://hooks.slack.com/" + "services/{}", "T01/B02/" + RANDOM, "webhook"),
    ("curl -u ann:{} https://example.com", "swordfish", "password"),
    ("Authorization: Bearer {}.", RANDOM, "bearer-token"),
    ('{{"Authorization": "Basic {}"}}', "YW5uOn" + "B3ZA==", "authorization"),
    ("DB_PASSWORD={} make run", "swordfish", "password"),
    ("DB_PASS={}", "blue_heron", "password"),
    ("password: {}\nuser: ann", "swordfish", "password"),
    ('password = "{}"', "correct horse battery", "password"),
    ('config["password"] = "{}"', 'a\\"b c', "password"),
    ('{{\\"password\\": \\"{}\\"}}', "swordfish", "password"),
    ("**Password:** {}", "Tr0ub4dor&3", "password"),
    ("Server=db;Pwd={};Database=app", "hunter2", "password"),
    ("login?password={}&next=home", "hunter2", "password"),
    ("The password for the staging box is {}.", "hunter2!", "password"),
    ("psql --password {} --host db", "hunter2", "password"),
    ("CREATE USER ann WITH PASSWORD '{}';", "swordfish", "password"),
    ("connect(token=auth(password='{}'))", "swordfish", "password"),
    ("aws_secret_access_key = {}", RANDOM + "/a+b", "secret"),
    ("apiKey: '{}'", "3f2a9c1e-7b4d-4e8a-9c21-5d6f7a8b9c0d", "secret"),
    ("X-Api-Key: {}", "9f86d081884c7d659a2feaa0c55ad015", "secret"),
    ("The API key is {}, keep it safe", RANDOM, "secret"),
    ("My password is {}.", "swordfish", "password"),
    ("password for db: {}", "hunter2", "password"),
    ("password: {}", "blue_heron", "password"),
    ("password: {}", "hunter2.x", "password"),
    ("user=ann pass={}", "hunter22", "password"),
    ("JWT_SECRET={}", "keyboardcat", "secret"),
    ("DB_PASSWORD_PROD={}", "swordfish", "password"),
    ("DB_PASSWORD={}", "kT(9vQ2!mZp", "password"),
    ("JWT_PEPPER={}", RANDOM, "secret"),
    ("keytool -srcstorepass {} -list", "walnut616", "password"),
    ("I reset the password, and it's now {}.", "Maple1322", "password"),
    ("Log in as admin with {}", "Maple1322", "password"),
    ('jwt.sign(payload, "{}")', RANDOM, "secret"),
    ("cqlsh db -u ann -p {}", "pepper325", "password"),
    ("gpg --passphrase {} -d backup.gpg", "swordfish", "password"),
    ("user=ann password={} sslmode=off", "swordfish", "password"),
    ('ssh.connect(host, "deploy", "{}")', "UWk4Ltq5a%*R", "password"),
    ("AZURE_OPENAI_KEY={}", RANDOM, "secret"),
    ("<password>{}</password>", "swordfish", "password"),
    ("- name: DB_PASSWORD\n  value: {}", "swordfish", "password"),
    ("password: >-\n  {}\n", "swordfish", "password"),
    ("| password | {} |", "hunter2", "password"),
    ("user,password,role\nann,{},admin", "hunter2", "password"),
    ('source.setPassword("{}");', "swordfish", "password"),
    ('var apiKey string = "{}"', RANDOM, "secret"),
    ("mysql -u root -p{} app", "swordfish", "password"),
    ("db:5432:app:ann:{}", "swordfish", "password"),
    ("I changed the admin password to {}", "hunter2", "password"),
    ("Use {} as the API key.", RANDOM, "secret"),
    ("数据库密码是{}。", "hunter2", "password"),
    ("İİ token={} b", RANDOM * 20, "secret"),
]

ORDINARY = [
    'password = os.environ["X"]',
    "def login(token: str, password: SecretStr | None = None): ...",
    "connect(user=user, password=password, token=self.token2)",
    "password = getpass()",
    "password = hashedPassword",
    "max_tokens=1500",
    "fastcgi_pass php:9000;",
    "two-pass: faster",
    "token = b64encode(pair).decode()",
    "private_key: Ed25519PrivateKey",
    "Lock the account when the password is wrong.",
    "--- PASS: TestLogin2fa",
    "PASSWORD=${DB_PASSWORD} API_KEY=<your key> TOKEN=$GITHUB_TOKEN",
    'api_key = "OPENAI_API_KEY"',
    "postgres://user:${PASSWORD}@db/app and http://localhost:3000/@vite/client",
    "ssh://git@example.com:22/a.git",
    "password: reset links expire after an hour",
    "The password is hashed with argon2id, and the token is short-lived.",
    "Password: 12+ characters",
    "if password == other1: pass",
    "Use Bearer authentication, not Authorization: Basic credentials",
    "commit 2ac89889f4cc330eabd50f295dcef02828522c69",
    "cache_key=3f2a9c1e-7b4d-4e8a-9c21-5d6f7a8b9c0d",
    "sk-learn-compatible-estimator-api and task-1234567890abcdefghijklmn",
    "private_key: ~/.ssh/deploy",
    f"A key starts with {BEGIN} and ends with {END}",
    "PWD=/home/ann/project1",
    "The old password was stolen.",
    "The password prompt on Windows11 hangs",
    "GPG signing key fingerprint: " + "9f86d081" * 5,
    "The auth service runs on i-0a1b2c3d4e5f67890",
    '<input type="password" autocomplete="off">',
    f"BUILD_ID={RANDOM}",
    "mutation SignIn($password: String!) { signIn }",
    f"nextPageToken: {RANDOM}",
    f"public_key = {RANDOM}",
    "POSTGRES_PASSWORD_FILE=/run/secrets/db",
    "Fix the token refresh in 2ac89889f4cc330eabd50f295dcef02828522c69",
    "pass varargs to strbuf_vaddf, and pin httpcore==1.*",
    "| User | Password |\n|---|---|\n| ann | required |",
    "docker://node:20@sha256:" + "e3b0c442" * 8,
]


@pytest.mark.parametrize(("kind", "token"), TOKENS, ids=[kind for kind, _ in TOKENS])
@pytest.mark.parametrize("around", ["{}", "Use {}.", "密钥是{}。", 'token = "{}"', "a\\n{} b"])
def test_redact_matches_vendor_token_patterns(kind, token, around):
    clean = around.format(f"[REDACTED:{kind}]")
    assert redact_text(around.format(token)) == (clean, (kind,))
    assert redact_text(clean) == (clean, ())


@pytest.mark.parametrize(("around", "secret", "kind"), NAMED, ids=[row[0] for row in NAMED])
def test_redact_matches_labelled_secrets(around, secret, kind):
    clean = around.format(f"[REDACTED:{kind}]")
    assert redact_text(around.format(secret)) == (clean, (kind,))
    assert redact_text(clean) == (clean, ())


@pytest.mark.parametrize("text", ORDINARY)
def test_redact_leaves_ordinary_text_unchanged(text):
    assert redact_text(text) == (text, ())


def test_harmless_text_does_not_import_the_scanner():
    script = (
        "import sys, salience.utils.redaction as redaction; redaction.redact_text('Use tabs');"
        "sys.exit('salience.utils.redaction.scanner' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_redact_reports_each_kind_once():
    assert redact_text(f"{AWS} {GITHUB} {AWS}")[1] == ("aws-key", "github-token")


def test_redact_data_is_recursive_and_does_not_mutate():
    data = {"db": {"Password": "swordfish", "port": 5432}, "api_key": ["abc"], "log": [f"a {AWS}"]}
    assert redact_data(data) == (
        {
            "db": {"Password": "[REDACTED:password]", "port": 5432},
            "api_key": ["[REDACTED:secret]"],
            "log": ["a [REDACTED:aws-key]"],
        },
        ("password", "secret", "aws-key"),
    )
    assert data["db"]["Password"] == "swordfish"


def test_redacted_keys_remain_distinct():
    clean, _ = redact_data({GITHUB: "ann", GITHUB + "x": "bob"})
    assert list(clean.values()) == ["ann", "bob"]
    assert RANDOM not in repr(clean)


def test_redact_leaves_ordinary_data_unchanged():
    data = {"max_tokens": 1500, "token": "USDC", "password": None, "has_password": True, "key": "a"}
    assert redact_data(data) == (data, ())


@pytest.mark.parametrize(
    "build_data",
    [
        lambda value: {"password": {"prod": value, "type": "string"}},
        lambda value: {
            "env": [{"name": "DB_PASSWORD", "value": value}, {"name": "A", "value": "b"}]
        },
        lambda value: {"argv": ["psql", "--password", value, "app2"]},
        lambda value: {"arguments": f'{{"password": "{value}"}}'},
    ],
    ids=["nested", "name and value", "list", "JSON text"],
)
def test_redact_data_applies_labels_to_related_values(build_data):
    expected = build_data("[REDACTED:password]")
    assert redact_data(build_data("hunter2")) == (expected, ("password",))
    assert redact_data(expected) == (expected, ())


def test_redact_data_finds_secret_under_repeated_json_key():
    assert GITHUB not in redact_data(f'{{"a": "{GITHUB}", "a": 1}}')[0]


FRAGMENTS = [AWS, GITHUB, RANDOM, BEGIN, END, "password", "token", "Bearer ", "x://a:", "hunter2"]
FRAGMENTS += [*" \n=:@\"'.,&(", " is ", "word", "Tr0ub4dor3x", "<password>", "</", "|", "value: "]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_redact_is_idempotent(text):
    clean, kinds = redact_text(text)
    assert bool(kinds) == (clean != text)
    assert redact_text(clean) == (clean, ())
