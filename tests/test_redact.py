import json
import re
from urllib.parse import quote

import pytest

from wheelbisect.redact import redact, remember_url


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
