"""Patterns that classify a CLI's error message as a failure code. Never applied to a model's answer."""

import re

from sealrun.contracts.failures import Code

_ERROR_PATTERNS: dict[Code, str] = {
    "INVALID_CONFIG": r"(unknown|unexpected|unrecogni[sz]ed) (option|argument|feature flag)"
    r"|invalid config|error loading config|unsupported version",
    "BILLING": r"<402>|credit balance|payment required|insufficient (funds|credits?|balance)|out of credits",
    "AUTH": r"<401>|unauthori[sz]ed|unauthenticated|(invalid|incorrect)[ _-](x-)?(api[ _-]?)?key"
    r"|api key (is )?(not valid|missing|invalid)|expired token|token (has |is )?expired"
    r"|not (logged|signed) in|(log|sign) in again|authentication[ _](failed|error|required)",
    "MODEL_UNAVAILABLE": r"<404>|model[ _]?not[ _]?found|unknown model|requested entity was not found"
    r"|\bmodels?\b.{0,120}(unknown|not found|does not exist|not supported)",
    "QUOTA": r"usage[ _]limit|(hit|reached) your (?!rate).{0,30}limit|spend(ing)? (limit|cap)"
    r"|(daily|weekly|monthly|\d+-hour) (\w+ )?(limit|quota)|insufficient_quota|quota exceeded"
    r"|(exceeded|exhausted) your.{0,20} quota|quota will reset",
    "RATE_LIMIT": r"<429>|<529>|rate[ _-]?limit|too many requests|overloaded|at capacity",
    "TIMEOUT": r"<408>|timed out|request_timeout|idle timeout|deadline exceeded",
    "TRANSIENT": r"<5\d\d>|bad gateway|service unavailable|internal server error|high demand"
    r"|connection (refused|failed|reset|closed|error)|econn(refused|reset)|cannot connect|fetch failed"
    r"|error sending request|stream disconnected|transport error|socket connection",
}
_EXHAUSTION_CODES: tuple[Code, ...] = ("BILLING", "QUOTA")
# Google also uses the word "quota" for a per-minute rate limit.
_SHORT_TERM_LIMIT_PATTERN = re.compile(r"per[ _-]?min|retry (in|after) \d{1,3}(\.\d+)?m?s\b", re.IGNORECASE)
_LONG_TERM_LIMIT_PATTERN = re.compile(r"daily|weekly|monthly|per[ _-]?day", re.IGNORECASE)
_CODES_BY_HTTP_STATUS: dict[int, Code] = {
    401: "AUTH",
    402: "BILLING",
    403: "AUTH",
    404: "MODEL_UNAVAILABLE",
    408: "TIMEOUT",
    529: "RATE_LIMIT",
}


def classify_error(text: str, status: object = None) -> Code | None:
    """Return the failure code. A known HTTP `status` has precedence; `text` then refines only 429 and 403."""
    if status == 429:
        return "QUOTA" if _matches_code("QUOTA", text) else "RATE_LIMIT"
    if status == 403:
        for exhaustion_code in _EXHAUSTION_CODES:
            if _matches_code(exhaustion_code, text):
                return exhaustion_code
    if isinstance(status, int) and (status in _CODES_BY_HTTP_STATUS or 500 <= status <= 599):
        return _CODES_BY_HTTP_STATUS.get(status, "TRANSIENT")
    return next((code for code in _ERROR_PATTERNS if _matches_code(code, text)), None)


def _matches_code(code: Code, text: str) -> bool:
    if (
        code == "QUOTA"
        and _SHORT_TERM_LIMIT_PATTERN.search(text)
        and not _LONG_TERM_LIMIT_PATTERN.search(text)
    ):
        return False
    # <NNN> matches a standalone status code: not part of a port, path, request id, version or line number.
    pattern = (
        _ERROR_PATTERNS[code]
        .replace("<", r"(?<![\w./-])(?<!\d:)(?<!js:)(?<!host:)")
        .replace(">", r"(?![\w/-]|[.:,]\d)")
    )
    return re.search(pattern, text, re.IGNORECASE) is not None
