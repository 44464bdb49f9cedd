"""Template rendering: values, compatibility with Jinja, the sandbox and the cost limits."""

import tracemalloc

import jinja2
import pytest

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.templates.parser import parse_template
from sealrun.contracts.templates.renderer import evaluate_expression, render_text, render_value

ROWS = [{"file": "b.py", "line": 2, "tags": ["x"]}, {"file": "a.py", "line": 1, "tags": ["y", "z"]}]
CONTEXT = {
    "inputs": {"text": " Hello big World ", "n": 3, "rows": ROWS, "nothing": None},
    "nodes": {"a": {"result": {"items": [1], "values": "v"}}, "b-c": {"result": [True, None]}},
    "feedback": "",
}


def get_render_error(source, **options):
    with pytest.raises(SealrunError) as caught:
        render_value(source, CONTEXT, **options)
    return caught.value


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ inputs.n + 1 }}", 4),
        ("{{ inputs.nothing }}", None),
        ("{{ '3' }}", "3"),
        ("{{ (1, 2.5) }}", [1, 2.5]),
        ("{{ nodes['b-c'].result }}", [True, None]),
        ("{{ nodes['b-c'].result }}\n", "[true, null]\n"),
        ("{{ 'is ' ~ inputs.nothing }}", "is null"),
        ("{{ nodes['b-c'].result | join(',') }}", "true,null"),
        ("{{ nodes.a.result.items }}{{ nodes.a.result.values }}", "[1]v"),
        ("{{ nodes.a.result.items() }}", [["items", [1]], ["values", "v"]]),
        ("{{ inputs.rows | map(attribute='line') }}", [2, 1]),
        ("{{ inputs.rows | sum(attribute='tags', start=[]) }}", ["x", "y", "z"]),
        ("{{ (inputs.rows + inputs.rows) | unique }}", ROWS),
        ("{{ '<é>' | tojson }}", '"<é>"'),
        ("{{ 'Fix ../the `CI`.lock, café!' | slug }}", "fix-the-ci-lock-café"),
        ("{{ 'abc def' | slug(4) }} {{ '?!' | slug }}", "abc untitled"),
        ("{{ 'x' if false }}", ""),
        ("echo ${#x}", "echo ${#x}"),
        ({"{{ k }}": ["{{ 1 }}", 2]}, {"{{ k }}": [1, 2]}),
    ],
)
def test_render_returns_expected_value(source, expected):
    assert repr(render_value(source, CONTEXT)) == repr(expected)


@pytest.mark.parametrize(
    "source",
    [
        "{% for r in inputs.rows if r %}{{ loop.index }}{{ loop.cycle('a', 'b') }}{% else %}-{% endfor %}",
        "{% for k, v in inputs.rows[0].items() if k != 'tags' %}{{ k }}={{ v }}{{ ',' if not loop.last }}{% endfor %}",  # noqa: E501
        "{% set ns = namespace(n=0) %}{% for i in range(4) %}{% set ns.n = ns.n + i %}{% endfor %}{{ ns.n }}",
        "{% macro m(a, b='!') %}{{ a }}{{ b }}{% endmacro %}{{ m(1) }}{{ m('x', b='?') }}",
        "{% set s | upper %}a{{ 1 }}{% endset %}{{ s }}{% filter trim %} b {% endfilter %}",
        "{% with a = 1 %}{{ a }}{% endwith %} {%- raw %} {{ x }} {% endraw -%} {# c #}z\n",
        "{{ inputs.text | trim | title | replace('B', 'p') | center(20) }}|{{ 'a\nb' | indent(2) }}",
        "{{ inputs.text.split()[1:] | join('-') }} {{ 'a' 'b' }} {{ inputs.rows.0.file[::-1] }}",
        "{{ '%05.1f%% %s' % (2.25, 'x') }} {{ '%(a)s' | format(a=1) }} {{ 7 // 2 }} {{ 2 ** -1 }} {{ -1e3 }}",
        "{% for g in inputs.rows | groupby('file') %}{{ g.grouper }}{{ g.list | length }}{% endfor %}",
        "{{ inputs.rows | selectattr('line', 'gt', 1) | map(attribute='file') | map('upper') | first }}",
        "{{ inputs.absent | default('d') }}{% if inputs.absent is not defined and 1 < inputs.n <= 3 %}y{% endif %}",  # noqa: E501
        "{{ (inputs.rows | max(attribute='line')).file }}{{ 2.567 | round(1) }}{{ '12' | int + 1 }}",
        "{% for b in range(5) | batch(2) %}{{ b | sum }}{% endfor %}{{ dict(a=1).get('a') }}{{ 'ab' * 2 }}",
        "{{ inputs.text | truncate(9) }}{% if 9 is divisibleby 3 and 'e' in inputs.text %}y{% endif %}",
    ],
)
def test_output_matches_standard_jinja(source):
    jinja_template = jinja2.Environment(keep_trailing_newline=True).from_string(source)
    assert render_text(source, CONTEXT) == jinja_template.render(CONTEXT)


def test_context_text_is_preserved_and_not_reevaluated():
    answer = '"q" `b` $(touch marker) {{ 7*7 }} {% x %}\r\n' * 5000
    context = {"item": answer}
    assert render_value(["{{ item }}"], context) == [answer]
    assert render_text("a\r\n\x1c\r{{\r\n item }}\n\r\n", context) == f"a\r\n\x1c\r{answer}\n\r\n"


def test_braces_are_optional_in_conditions():
    assert evaluate_expression("inputs.n == 4", CONTEXT) is False
    assert evaluate_expression(" {{ inputs.n == 4 }}\n", CONTEXT) is False
    assert evaluate_expression(["a", "{{ inputs.n }}"], CONTEXT) == ["a", 3]
    assert evaluate_expression(True, CONTEXT) is True


def test_templates_with_same_shape_share_code_but_not_literals():
    first, second = "{{ nodes.a.result + 1 }} x", "{{ nodes.b.result + 2.5 }} y"
    context = {"nodes": {"a": {"result": 1}, "b": {"result": 10}}}
    assert parse_template(first).shape is parse_template(second).shape
    assert render_value([first, second], context) == ["2 x", "12.5 y"]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("{{ inputs.txt }}", "did you mean 'text'?"),
        ("{{ inputs.txt }}?, b", "did you mean 'text'? in the template '{{ inputs.txt }}?, b'"),
        ("a {{ [inputs.txt] }}", "has no 'txt'"),
        ("{{ inputs.txt | length }}", "has no 'txt'"),
        ("{{ inputs.rows | map(attribute='no') }}", "has no 'no'"),
        ("{{ inputs.nothing.x }}", "null has no 'x'"),
        ("{{ inputs.items }}", "has no 'items'"),
        ("{{ inputs.text.__class__ }}", "has no '__class__'"),
        ("{{ range.__globals__ }}", "has no '__globals__'"),
        ("{% for x in [1] %}{{ loop._iterable }}{% endfor %}", "has no '_iterable'"),
        ("{{ inputs.rows.append(1) }}", "no method 'append'"),
        ("{{ '{0.__class__}'.format(1) }}", "use the filter"),
        ("{{ range }}", "not a JSON value"),
        ("{{ range | string }}", "not a JSON value"),
        ("{{ '%s' % namespace() }}", "not a JSON value"),
        ("{{ [1] | random }}", "no filter 'random'"),
        ("{{ lipsum() }}", "undefined"),
        ("{% include 'x' %}", "the supported tags are"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ 1e308 * 10 }}", "float"),
        ("{{ '\\ud800' }}", "not JSON"),
        ("a\n{{ 1 2 }}", "line 2"),
        ("{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}", "nested too deeply"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested too deeply"),
        ("{{ '%999999999d' % 1 }}", "width"),
        ("{{ '%*d' | format(999999999, 1) }}", "width"),
        ("{{ [1] | tojson(999999999) }}", "indent"),
    ],
    ids=lambda text: text[:40],
)
def test_error_message_names_cause(source, expected_message):
    error = get_render_error(source)
    assert (error.code, expected_message in error.message) == ("BAD_INPUT", True), error


def build_doubling_template(start, step):
    return f"{{% set x = {start} %}}" + f"{{% set x = {step} %}}" * 60 + "{{ x | length }}"


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'x' * 10**10 }}",
        "{{ 10**10 * [[]] }}",
        "{{ 'x' * 10000000000 }}",
        "{{ 'x' * inputs.n * 10000000000 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ range(10**10) }}",
        "{{ 'x' | center(10**10) }}",
        "{{ 'x'.zfill(10**10) }}",
        "{{ 'a\nb' | indent(10**10) }}",
        "{{ [1] | batch(10**10, 0) }}",
        "{{ [1] | slice(10**10) }}",
        "{{ 1 | round(-(10**9)) }}",
        "{{ ('x' * 10**6) | replace('', 'y' * 10**6) }}",
        "{{ ['x' * 10**6] | map('replace', 'x', 'y' * 10**6) }}",
        "{{ ('x' * 10**5) | join('y' * 10**6) }}",
        "{{ ('y' * 10**6).join('x' * 10**5) }}",
        "{{ ('x' * 10**7) | list }}",
        "{{ ('ab' * 10**6) | sort }}",
        "{{ ('%(a)s' * 10**4) % {'a': 'x' * 10**6} }}",
        "{% set r = 'x' * 10**6 %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% set s = 'x' * 10**7 %}{% for a in range(10**4) %}{% if 'y' in s %}{% endif %}{% endfor %}",
        "{% set s = 'x' * 10**7 %}{% set t %}{% for a in range(10**4) %}{{ s }}{% endfor %}{% endset %}",
        "{% macro m(s, n) %}{{ m(s ~ s, n - 1) if n else s }}{% endmacro %}{{ m('x', 60) }}",
        build_doubling_template("'x'", "x ~ x"),
        build_doubling_template("'x'", "x + x"),
        build_doubling_template("['x' * 9999]", "[x, x]"),
        build_doubling_template("['x' * 9999]", "{'a': x, 'b': x}"),
        build_doubling_template("3", "x * x"),
    ],
    ids=lambda text: text[:60],
)
def test_expensive_template_fails_within_memory_limit(source):
    tracemalloc.start()
    try:
        assert get_render_error(source).code == "OUTPUT_LIMIT"
        assert tracemalloc.get_traced_memory()[1] < 200 * 2**20
    finally:
        tracemalloc.stop()


def test_macro_calls_without_output_are_metered():
    body = "{% if n and m(n - 1) ~ m(n - 1) %}{% endif %}{% if false %}" + "{{ 1 }}" * 200 + "{% endif %}"
    assert get_render_error("{% macro m(n) %}" + body + "{% endmacro %}{{ m(50) }}").code == "OUTPUT_LIMIT"


def test_output_limit_counts_bytes_and_is_inclusive():
    assert render_value("{{ 'é' * 5 }}", {}, limit=10) == "ééééé"
    assert get_render_error("{{ 'é' * 5 }}", limit=9).code == "OUTPUT_LIMIT"
    assert get_render_error(["{{ 'abcd' }}"] * 3, limit=12).code == "OUTPUT_LIMIT"


def test_output_of_maximum_size_is_not_truncated():
    text = "x" * 2**24
    assert render_text("{{ item | trim }}", {"item": text}) == text
