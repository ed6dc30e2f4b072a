"""What `redacted` removes, and what it must leave for an error to stay useful."""

import pytest

from pactgraph.base.secrets import is_secret_name, masked_url, secrets_in, secrets_in_flags
from pactgraph.base.text import describe, redacted

KEY = "Zq81mVx7Lp03RtY5"


@pytest.mark.parametrize(
    "text",
    [
        "401 for https://search.test/v1?q=cats&key=KEY&page=2",
        "GET /find?api-key=KEY failed",
        "https://blob.test/a.txt?sv=2024&sig=KEY",
        "cannot reach postgresql://app:KEY@db.test:5432/shop",
        "cannot reach redis://:KEY@cache.test",
        "cannot reach postgresql://app:a/KEY@db.test/shop",
        "https://KEY@git.test/repo.git",
        "host=db.test user=app password=KEY dbname=shop",
        "Authorization: Bearer KEY",
        "Authorization: Basic KEY",
        "sent bearer KEY",
        "X-Api-Key: KEY",
        "Cookie: theme=dark; session=KEY",
        "{'headers': {'x-goog-api-key': 'KEY'}}",
        '{"client_secret": "with spaces KEY"}',
        '"{\\"accessToken\\": \\"KEY\\"}"',
        "[(b'authorization', b'Token KEY')]",
        "Client(api_key='KEY', retries=2)",
        "Command 'tool --token KEY' failed",
        "Command '['tool', '--password=KEY']' failed",
        "Command '['tool', '--api-key', 'KEY']' failed",
        "Incorrect key: sk-KEY",
        "hf_KEYKEY is not valid",
        "ghp_KEYKEY is not valid",
        "Server=db.test;Uid=sa;Pwd=KEY;",
        "<login><user>ann</user><wsse:Password>KEY</wsse:Password></login>",
        "/login?next=%2Fa%3Fpage%3D2%26api_key%3DKEY%26q%3Dcats",
        "Incorrect API key provided: KEY.",
        "Command '['curl', '-s', '-u', 'ann:KEY', 'shop.test']' failed",
        "Invalid API key KEY",
        "bad token glpat-KEYabcd",
        "Illegal header value b'KEY\\n'",
        "mysql -u root -pKEY shop",
        "dial ann:KEY@tcp(db:3306)/shop",
        "404 for https://api.telegram.org/bot123456789:KEYKEY/sendMessage",
        "404 for https://hooks.slack.com/services/T000/B000/KEY",
    ],
)
def test_a_secret_is_removed_by_its_name_or_form(text):
    shown = redacted(text.replace("KEY", KEY))
    assert KEY not in shown
    assert redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 is over the limit of 2048 tokens",
        "unknown key: colour",
        "KeyError: 'price'",
        "Unexpected token: }",
        "password: not set",
        "The bearer of this note may enter",
        "404 for https://shop.test:8080/users/ann@shop.test?page=2",
        "duplicate key value violates unique constraint",
        '{"prompt_cache_key": "support-desk-2026", "eos_token": "<|im_end|>"}',
        "Set --api-key or the variable",
        "task-force and risk-assessment",
        "<key>colour</key><city>Bergen</city>",
        "The API key is missing: set one",
        "docker run -u 1000:1000 failed",
    ],
)
def test_ordinary_errors_are_unchanged(text):
    assert redacted(text) == text


@pytest.mark.parametrize("newline", ["\n", "\\n"])
def test_a_private_key_is_removed(newline):
    text = newline.join(["-----BEGIN PRIVATE KEY-----", KEY, f"{KEY}==", "-----END PRIVATE KEY----- is damaged"])
    assert KEY not in redacted(text)
    assert redacted(text).endswith("is damaged")


def test_the_rest_of_the_text_stays():
    text = f"401 for https://search.test/v1?q=cats&key={KEY}&page=2, twice"
    assert redacted(text) == "401 for https://search.test/v1?q=cats&key=***&page=2, twice"


@pytest.mark.parametrize("name", ["SHOP_API_KEY", "SHOP_KEY", "DB_PASS", "AWS_BEARER_TOKEN_BEDROCK", "PGPASSWORD"])
def test_a_variables_secret_is_replaced_by_its_name(monkeypatch, name):
    monkeypatch.setenv(name, "open/sesame")
    assert describe(OSError("open/sesame, or open%2Fsesame")) == f"OSError: ${name}, or ${name}"


def test_a_short_given_secret_leaves_other_words_whole():
    assert redacted("x is not the next key", "x") == "*** is not the next key"


@pytest.mark.parametrize("name", ["max_tokens", "tokenizer", "keyword", "author", "monkey", "prompt_cache_key"])
def test_names_that_only_resemble_a_secrets(name):
    assert not is_secret_name(name)


def test_secrets_are_found_in_data_and_in_flags():
    body = {"seed": 1, "stop": ["END"], "a": [{"apiKey": "one"}], "extra_headers": {"X-Tenant": "two"}}
    assert list(secrets_in(body)) == ["one", "two"]
    flags = ["--api-key", "one", "two", "-tp", "2", "--hf-token=three", "--tokenizer", "gpt2"]
    assert list(secrets_in_flags(flags)) == ["one", "two", "three"]


def test_a_services_url_loses_every_query_value_but_its_version():
    spec = "openai:m@https://me:pw@llm.test/v1?code=abc&api-version=2026-01"
    assert masked_url(spec) == "openai:m@https://***@llm.test/v1?code=***&api-version=2026-01"


@pytest.mark.parametrize("piece", ["a", "key=", "://", "://a:", "token: '", "sk-", "eyJ", "\\", "bearer ", "?a", "a-"])
def test_a_long_repetitive_text_ends(piece):
    assert redacted(piece * 30_000 + f"\npassword={KEY}").endswith("***")
