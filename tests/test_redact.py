import json
import re
from urllib.parse import quote

import pytest

from wheelbisect import redact as module
from wheelbisect.redact import redact, remember_url


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(module, "_remembered", set())
    monkeypatch.setattr(module, "_remembered_words", set(), raising=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see https://me:p@ss@host/simple.", "see https://****@host/simple."),
        ("https://host/a.whl?signature=abc next", "https://host/a.whl?**** next"),
        ("hf_token=abc, see https://host/a?", "hf_token=**** see https://host/a?"),
        ("db_pass=abc forward_pass=0.53", "db_pass=**** forward_pass=0.53"),
        ("api_key=abc size=3", "api_key=**** size=3"),
        ("mail me@host about https://host/a@b", "mail me@host about https://host/a@b"),
    ],
)
def test_redact(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("piece", ["x", "a://b/"])
def test_secret_after_a_megabyte_with_no_space_is_masked(piece):
    flood = piece * (2**20 // len(piece))
    assert redact(f"{flood} token=abc") == f"{flood} token=****"


def test_known_password_is_masked_outside_its_url():
    remember_url("https://me:open%20sesame@host/simple")
    assert redact("denied for open sesame") == "denied for ****"


def test_settings_that_merely_sound_secret_are_left_alone(monkeypatch):
    monkeypatch.setenv("MAX_TOKENS", "200000")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef")
    assert redact("max_tokens=200000 disabled hf_abcdef") == "max_tokens=200000 disabled ****"


@pytest.mark.parametrize(
    "secret", ["back\\slash-7", "it's\"quoted", "line-one\nline-two", "pässwörd"]
)
@pytest.mark.parametrize(
    "show", [repr, ascii, json.dumps, quote, lambda s: repr(s.encode()), lambda s: repr(repr([s]))]
)
def test_secret_is_masked_however_it_is_escaped(monkeypatch, secret, show):
    monkeypatch.setenv("DB_TOKEN", secret)
    assert not re.search(r"[a-z]{2}", redact(show(secret)))


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        *(
            (n, True)
            for n in ("DB_PASS", "MYSQL_PWD", "GH_PAT", "PAT_2", "SSH_PASSPHRASE", "dbPass")
        ),
        *((n, False) for n in ("PWD", "OLDPWD", "MY_PATH", "BYPASS", "PATTERN", "N_PASSES")),
    ],
)
def test_names_of_secrets(monkeypatch, name, is_secret):
    monkeypatch.setenv(name, "swordfish")
    assert (redact("swordfish") == "****") == is_secret


def test_secret_in_the_repr_of_settings_is_masked():
    text = "{'user': 'me', 'password': 'open sesame'} Login(db_pass=\"swordfish\", token='the')"
    assert redact(text) == "{'user': 'me', 'password': '****'} Login(db_pass=\"****\", token='the')"


@pytest.mark.parametrize(
    "name", ["Authorization", "proxy-authorization", "Set-Cookie", "X-Api-Key", "PRIVATE-TOKEN"]
)
@pytest.mark.parametrize(
    "show",
    [
        lambda h: "".join(f"{name}: {value}\r\n" for name, value in h.items()),
        lambda h: repr("".join(f"\r\n{name}: {value}" for name, value in h.items()).encode()),
        lambda h: repr([(name.encode(), value.encode()) for name, value in h.items()]),
        lambda h: json.dumps(json.dumps(h)),
        repr,
    ],
)
def test_header_is_masked_in_any_spelling(name, show):
    masked = redact(show({name: 'Digest a="zzz"; b=zzz', "Accept": "text/html"}))
    assert ("zzz" in masked, "text/html" in masked) == (False, True)


def test_bare_schemes_are_masked():
    assert redact("sent Bearer abc.def and Basic bWU6cHc=") == "sent Bearer **** and Basic ****"


@pytest.mark.parametrize(
    "words",
    [
        ["pytest", "-k", "Basic usage", "tests/cookie::test_cookie"],
        ["sh", "-c", 'curl -H "Authorization: Bearer $TOKEN" -u "me:$PW" --token $TOKEN'],
        ["python", "-c", "get({'Authorization': 'Bearer ' + key, 'Cookie': f'{jar}'})"],
        [
            "python",
            "-u",
            "job.py",
            "-u",
            "localhost:8000",
            "--auth",
            "basic",
            "--eos-token",
            "</s>",
        ],
        ['["secure-cookie","werkzeug"]', "time-per-token: 12 ms", "no bearer token was sent"],
    ],
)
def test_arguments_that_hold_no_credential_stay(words):
    module.remember_arguments(words)
    assert list(map(redact, words)) == words


@pytest.mark.parametrize(
    "words",
    [
        ["--auth=me:zzzzzz"],
        ["-ume:zzzzzz"],
        ["sh", "-c", "curl --user me:zzzzzz host"],
        ["sh", "-c", "curl -H 'Cookie: a=zzzzzz; b=1' host"],
        ["--header=X-Auth-Token: zzzzzz"],
    ],
)
def test_credential_in_an_argument_is_masked_by_itself_too(words):
    module.remember_arguments(words)
    assert redact("denied for zzzzzz") == "denied for ****"


@pytest.mark.parametrize(
    "token", ["Zk3vQ9xTb7LmW2pd", "9f8e7d6c5b4a3f21", "0b9c1a52-7e11-4c0d-9a55-3f1e2d7c8b90"]
)
def test_token_in_an_indexs_path_is_masked_in_its_wheels_urls(token):
    remember_url(f"https://host/{token}/team/simple")
    assert redact(f"https://host/{token}/team/a.whl") == "https://host/****/team/a.whl"


@pytest.mark.parametrize(
    "path",
    [
        "artifactory/api/pypi/MyOrgDataScienceFeed/simple",
        "api/v4/projects/1234567890/packages/pypi/simple",
        "org/_packaging/0b9c1a52-7e11-4c0d-9a55-3f1e2d7c8b90/pypi/simple",
        "whl/cu124torch2.4/tokenizers-nightly",
        f"packages/ab/cd/{'9f8e7d6c5b' * 6}/a-1.0-py3-none-any.whl",
        "packages/source/t/tomlkit/tomlkit-0.1.tar.gz",
        f"team/repo.git@{'9f8e7d6c5b' * 4}",
    ],
)
def test_ordinary_paths_and_hashes_stay(path):
    remember_url(url := f"https://host/{path}")
    assert redact(url) == url


def test_own_variables_are_masked_in_a_jobs_text_alone(monkeypatch):
    kept = {"BATCH": "100000", "WANTED": "2.10.1", "MODE": "disabled", "CUDA_HOME": "/opt/cuda"}
    for name, value in {**kept, "CUSTOMER": "Zoë Quimby", "ACCOUNT": "4471009912"}.items():
        monkeypatch.setenv(name, value)
    public = " ".join(kept.values())
    text = f"{public} {json.dumps('Zoë Quimby')} 4471009912"
    assert module.redact_job_text(text) == f'{public} "****" ****'
    assert redact(text) == text


@pytest.mark.parametrize("piece", ["cookie: $a", "'cookie':'", "Bearer ", "x-a-", "cookie:\t"])
def test_flood_of_headers_takes_linear_time(piece):
    """A quadratic search would take hours."""
    flood = piece * (2**19 // len(piece))
    assert module.redact_job_text(f"{flood}\nCookie: abc").endswith("Cookie: ****")
