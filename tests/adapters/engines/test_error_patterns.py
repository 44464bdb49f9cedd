import pytest

from sealrun.adapters.engines.error_patterns import classify_error


@pytest.mark.parametrize(
    ("text", "status", "code"),
    [
        ("402 Payment Required, unauthorized", None, "BILLING"),
        ("NOT LOGGED IN", None, "AUTH"),
        ("status: 401.", None, "AUTH"),
        ("status:404", None, "MODEL_UNAVAILABLE"),
        ("429: you have reached your monthly limit", None, "QUOTA"),
        ("You hit your rate limit", None, "RATE_LIMIT"),
        ("529", None, "RATE_LIMIT"),
        ("HTTP 503", None, "TRANSIENT"),
        ("request 14011 to http://127.0.0.1:401/404 in main.js:500:3, req-429, v1.402.0", None, None),
        ("invalid key, credit balance", 500, "TRANSIENT"),
        ("invalid key", 429, "RATE_LIMIT"),
        ("You exceeded your current quota", 429, "QUOTA"),
        ("Quota exceeded for requests per minute", 429, "RATE_LIMIT"),
        ("Your credit balance is too low", 400, "BILLING"),
    ],
)
def test_classification_prefers_status_and_matches_only_standalone_codes(text, status, code):
    assert classify_error(text, status) == code
