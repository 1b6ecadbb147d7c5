import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rinr_core.errors import BadInput
from rinr_core.redaction import RedactionSettings, Redactor
from rinr_core.schema import parse

DATA = Path(__file__).parents[3] / "shared/data"


def noise(length: int) -> str:
    return ("q7Zr2Lm9Xw" * 30)[:length]


def redactor(*patterns: str) -> Redactor:
    return Redactor(RedactionSettings(patterns=patterns))


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


# Built from parts, so that this file holds nothing that looks like a key.
KEYS = {
    prefix: prefix + rest
    for prefix, rest in {
        "sk-": noise(48),
        "sk-proj-": f"{noise(30)}_{noise(90)}",
        "sk-ant-": f"api03-{noise(90)}-AA",
        "hf_": noise(34),
        "AIza": noise(35),
        "ghp_": noise(36),
        "github_pat_": f"{noise(22)}_{noise(59)}",
        "glpat-": noise(20),
        "AKIA": "Q7ZR2LM5" * 2,
        "xoxb-": f"1234-5678-{noise(24)}",
        "sk_live_": noise(99),
        "eyJ": f"{noise(17)}.{noise(40)}.{noise(43)}",
    }.items()
}
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
BODY = f"{noise(64)}\n{noise(62)}+/"

SECRETS = [
    ("export API_KEY={}\nls", noise(12)),
    ("NCBI_API_KEY='{}'", "0123456789abcdef" * 2),
    ("LIMS_KEY={}", noise(20)),
    ('{{"password": "{}", "user": "ann"}}', "two plain words"),
    ("connect(user='ann', password='{}')", "sunflower"),
    ("PGPASSWORD={} psql", "sunflower"),
    ("db:\n  password: {}\n", "sunflower"),
    ("**Password:** {}", "a9$#f&Z1"),
    ("Server=db;Pwd={};Database=lab", "sun4flower"),
    ("my password is {}.", "sunflower"),
    ("The password is {}, I think", "hunter22"),
    ("İİ password={}请登录", "hunter22"),
    ("login --token {} --quiet", noise(16)),
    ("mysql --password={}", "sunflower"),
    ('api_key: str = "{}"', noise(16)),
    ('os.environ["API_KEY"] = "{}"', noise(16)),
    ("token=wrap(token='{}')", noise(16)),
    ("https://x.org/q?api_key={}&id=7", noise(16)),
    ("postgres://ann:{}@db.lab.org:5432/lab", "p@ss-w0rd"),
    ("redis://:{}@localhost", "sunflower"),
    ("curl -s -u ann:{} https://x.org", "sunflower"),
    ("curl -H 'Authorization: Bearer {}'", "sunflower"),
    ('{{"Authorization": "Basic {}"}}', noise(10) + "=="),
    ("send Bearer {}.", noise(30)),
    ("key:\n{}\nWhy?", f"{BEGIN}\n{BODY}\nAb==\n{END}"),
    ("key:\n{}\n\nWhy does it fail?", f"{BEGIN}\n{BODY}"),
    ("key:\n{}", f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{BODY}\nAb"),
]
HOMES = {
    "cd /home/ann/data": "cd ~/data",
    "It is in /Users/ann.lee.": "It is in ~.",
    "a\n/home/ann/a:/home/bob/b": "a\n~/a:~/b",
    "gcc -I/home/ann/include": "gcc -I~/include",
    "/gpfs/home/ann/run": "~/run",
    r"open C:\Users\Ann Lee\a.csv": r"open ~\a.csv",
    r"C:\Users\ann de vries\a.csv": r"~\a.csv",
    r"C:\Users\ann is my folder": "~ is my folder",
    "C:/Users/Ann Lee/a.csv": "~/a.csv",
    "/mnt/c/Users/Ann Lee/a.csv": "~/a.csv",
    "file:///home/ann/a.html": "file://~/a.html",
    "file:///C:/Users/ann/a.html": "file:///~/a.html",
    "/home/ann/.claude/projects/-home-ann-lab/1.jsonl": "~/.claude/projects/~-lab/1.jsonl",
    "-Users-ann-lab and C--Users-ann-lab": "~-lab and ~-lab",
}
EMAILS = [
    ("Write to {}.", "ann.lee+lab@bio.uni-bonn.de"),
    ("Ann <{}>", "ann.o'brien@lab.science"),
    ("to:\n{}", "nina@163.com"),
    ("请联系{}谢谢", "josé@x.org"),
    ("send(f'{}')", "a@b.co"),
]
HARMLESS = [
    "ACGT" * 30,
    "AKIALGHEDKLMNPQRSTVW and MKASIAGHEDKLMNPQRSTVWYAC",
    "NM_000546.6 ENSG00000141510 GCF_000001405.40 doi:10.1038/s41586-020-2649-2",
    "commit " + "9fceb02d" * 5,
    '{"key": "123e4567-e89b-12d3-a456-426614174000", "cache_key": "9fceb02d9fceb02d"}',
    "C[C@H](N)C(=O)O.N[C@@H](C)Cl",
    "a@b + X@W.T + q@k.transpose(1, 2) + x@self.fc + hidden@layer.weight + A@np.linalg.inv(B)",
    "x\n@pytest.fixture\n+@app.route\n@mark.it",
    "pkg@1.2.3 pkg@1.0.0-beta.rc actions/checkout@v4 logo@2x.png getty@tty1.service",
    "git@github.com:org/repo ssh://git@github.com/org/repo http://localhost:8080/a@b",
    "https://x.org/home/page /api/users/7 /api/Users/7 src/home/view /root/a /Users/Shared/a",
    "the take-home-message of --home-dir",
    "token = tokenizer(text)",
    "max_tokens=100, eos_token='<|im_end|>', pad_token_id=50256, token = tokens[10]",
    '{"token": "ACGTACGTACGTACGTACGTACGT"}',
    "def login(password: str, api_key: str | None = None, secret: SecretStr): ...",
    "connect(password=password, api_key=args.key2, secret=load_v2())",
    "password = getpass()\npassword = entered\nif password == 'other1'",
    'api_key = os.environ["API_KEY"]',
    'input("Password: ") + str("a1")',
    "API_KEY=<your-key> API_KEY=$KEY API_KEY=${KEY} API_KEY=YOUR_API_KEY API_KEY=sk-... PASSWORD=****",
    "Authorization: Bearer $TOKEN, Authorization: Bearer {token}, postgres://user:password@host/db",
    "sk-" + "x" * 40,
    "My password is wrong. My password is not working. The key is 12345678a. The bearer of bad news.",
    "PWD=/srv/run1 LOW_PASS=1000 first_pass = 'aligned' --token TOKEN",
    "task-specific-finetuning-of-models hf_hub_download_with_retries sk-learn-compatible-estimators",
    f"A key starts with {BEGIN} and goes on.",
]
CASES = [
    *((template.format(secret), template.format("[secret-1]")) for template, secret in SECRETS),
    *((template.format(email), template.format("[email-1]")) for template, email in EMAILS),
    *HOMES.items(),
    *((text, text) for text in HARMLESS),
]


@pytest.mark.parametrize(("text", "expected"), CASES, ids=range(len(CASES)))
def test_only_what_is_private_goes_from_plain_and_escaped_text(text: str, expected: str) -> None:
    assert redactor()(text) == expected
    assert redactor()(escaped(text)) == escaped(expected)


@pytest.mark.parametrize("prefix", KEYS)
@pytest.mark.parametrize("before", ["", "use ", "a\\n", "\x1b[32m", "键"])
def test_a_key_is_known_by_its_shape(prefix: str, before: str) -> None:
    assert redactor()(f"{before}{KEYS[prefix]}, then") == f"{before}[secret-1], then"


def test_a_value_keeps_its_number_and_is_counted() -> None:
    redact = redactor(r"MRN\d+")
    assert redact("ann@x.org bob@x.org MRN7 /home/ann") == "[email-1] [email-2] [private-1] ~"
    assert redact("Bob@x.org MRN8 MRN7") == "[email-2] [private-2] [private-1]"
    assert redact.counts == {"email": 3, "private": 3, "home": 1}


@pytest.mark.parametrize("others", [0, 300])
def test_a_secret_is_known_without_its_context_once_seen(others: int) -> None:
    redact = redactor()
    assert redact("hunter22 is it: password=hunter22") == "[secret-1] is it: password=[secret-1]"
    redact(" ".join(f"password=other{number}x" for number in range(others)))
    assert redact("mysql -phunter22") == "mysql -p[secret-1]"
    assert redactor()("hunter22") == "hunter22"


def test_a_very_short_password_is_not_looked_for_in_the_data() -> None:
    assert redactor()("password=1234 at 1234 bp") == "password=[secret-1] at 1234 bp"


def test_own_patterns_work_alone() -> None:
    redact = Redactor(RedactionSettings(builtin=False, patterns=(r"(?i)mrn\d+", r"\b")))
    assert redact("MRN7 ann@x.org") == "[private-1] ann@x.org"


def test_overlapping_findings_leave_nothing_of_either() -> None:
    assert redactor("Dr ann")("Dr ann@x.org came") == "[private-1] came"


@pytest.mark.parametrize(("pattern", "reason"), [("MRN(", "not a regular expression"), (r"\d*", "empty string")])
def test_an_unusable_pattern_is_refused(pattern: str, reason: str) -> None:
    with pytest.raises(BadInput, match=reason):
        parse(RedactionSettings, {"patterns": [pattern]}, "config.yaml")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.sampled_from([*(text for text, _ in CASES), *KEYS.values(), *" \n\"'=@/\\"]), max_size=6).map("".join),
    st.sampled_from([(), (r"\d+",), ("secret|email",)]),
)
def test_redacting_twice_changes_nothing_more(text: str, patterns: tuple[str, ...]) -> None:
    redact = redactor(*patterns)
    once = redact(text)
    assert redact(once) == once == redactor(*patterns)(once)


@pytest.mark.parametrize("unit", ["a", "a.", "@", "a@", "eyJ-", "\\", "://a:", "token="])
def test_long_repetitive_text_comes_through(unit: str) -> None:
    text = unit * (100_000 // len(unit))
    assert redactor()(text) == text


@pytest.mark.skipif(not DATA.exists(), reason="needs the shared data")
def test_real_scientific_data_is_left_alone() -> None:
    for path in [*DATA.glob("tables/*"), *DATA.glob("labbench/*/*.jsonl")]:
        redact = redactor()
        redact(path.read_text(errors="replace"))
        assert not redact.counts, path
