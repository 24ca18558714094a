"""A template or a prompt that is too large is refused before the memory is taken."""

import tracemalloc

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from runnable_models import configure

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.generation.language_model import LanguageModel, PromptTooLong
from gpux_tui.inputs.templates.chat import ChatTemplate
from gpux_tui.project.project import open_project

LIMIT = 2**18
HI = [{"role": "user", "content": "Hi"}]
BIG = "{% set s = 'a' * 20000 %}{% set n = 50000000 %}"


def doubled(start, step):
    loop = f"{{% for _ in range(26) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(x={start}) %}}{loop}{{{{ ns.x }}}}"


GREEDY_EXPRESSIONS = [
    "'a'|center(50000000)",
    "'a'|center(width=n)",
    "['a']|map('center', n)|list",
    "'a\nb'|indent(n)",
    "('\n' * 2000)|indent(s, blank=true)",
    "s|replace('a', s)",
    "s|replace(new=s, old='')",
    "range(2000)|join(s)",
    "range(2000)|map('string')|join(d=s)",
    "[1]|batch(n, 0)|list",
    "[1]|slice(n)|list",
    "1|round(n, 'ceil')",
    "[[1]]|tojson(indent=n)",
    "range(999)|list|tojson(separators=(s, s))",
    "s|wordwrap(1, wrapstring=s)",
    "('a.com ' * 2000)|urlize(target=s)",
    "'%50000000s'|format(1)",
    "'%50000000s' % 1",
    "'%*s' % (n, 1)",
    "'%.50000000f' % 1",
    "('%(k)s' * 2000) % {'k': s}",
    "'%50000000s' is odd",
    "'{:50000000}'.format(1)",
    "'{:{}{}}'.format(1, 5000, '0000')",
    "('{0}' * 2000).format(s)",
    "('{k}' * 2000).format_map({'k': s})",
    "('{:50000000}'|attr('format'))(1)",
    "'a'.ljust(n)",
    "'a'.zfill(n)",
    "'a'.encode().center(n)",
    "'\t'.expandtabs(n)",
    "s.replace('', s)",
    "s.join(s)",
    "s.translate({97: s})",
    "(1).to_bytes(n, 'big')",
    "{}.fromkeys(range(2000), s)",
    "[s] * 2000",
    "n * [0]",
    "lipsum(n)",
    "strftime_now('%999Y' * 9999)",
]
GREEDY_TEMPLATES = [
    *(f"{BIG}{{{{ {expression} }}}}" for expression in GREEDY_EXPRESSIONS),
    doubled("'a'", "ns.x + ns.x"),
    doubled("'a'", "ns.x ~ ns.x"),
    doubled("[1]", "ns.x + ns.x"),
    doubled("['a' * 20000]", "ns.x|list + ns.x|list"),
    doubled("1", "[ns.x, ns.x]"),
    doubled("1", "dict(a=ns.x, b=ns.x)"),
    doubled("3", "ns.x * ns.x"),
    doubled("'\\\\'", "ns.x|tojson"),
    "{% macro f() %}{{ varargs if varargs|string|length > 10000000 else f(varargs, varargs) }}"
    "{% endmacro %}{{ f() }}",
    "{% macro f(x) %}{{ x }}{{ x }}{% endmacro %}" + doubled("'a'", "f(ns.x)"),
    BIG + "{% for _ in range(2000) %}{{ s }}{% endfor %}",
    BIG + "{% set t %}{% for _ in range(2000) %}{{ s }}{% endfor %}{% endset %}",
    BIG + "".join(f"{{% set v{n} = s[{n}:] %}}" for n in range(40)),
    BIG + "{% macro f(x) %}{{ f(x ~ 'b') }}{% endmacro %}{{ f(s) }}",
    "{% autoescape true %}{% endautoescape %}",
    "{{ a }}" * 2000,
]


@pytest.mark.parametrize("source", GREEDY_TEMPLATES, ids=range(len(GREEDY_TEMPLATES)))
def test_a_template_is_refused_before_it_takes_the_memory(source, monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATE_CHARACTERS", LIMIT)
    monkeypatch.setattr(limits, "TEMPLATE_TOKENS", 2000)
    tracemalloc.start()
    try:
        with pytest.raises(GpuxError, match="chat template cannot be used") as caught:
            ChatTemplate(source, {}).render(HI)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * LIMIT
    assert "takes over" not in caught.value.cause


def test_what_real_templates_do_is_as_in_jinja():
    source = """
    {%- set ns = namespace(text='', last=-1) %}
    {%- macro show(parts, glue=', ') %}{{ parts|map(attribute='text')|join(glue) }}{% endmacro %}
    {%- for m in messages[::-1] if m.role in ['user', 'assistant'] %}
      {%- set ns.last = messages|length - 1 - loop.index0 %}
      {%- set body = m.content if m.content is string else show(m.content) %}
      {%- set ns.text = ns.text + '<' ~ m['role']|upper ~ loop.index ~ '>' + body|trim %}
      {{- body.split('</think>')[-1].lstrip('\n').replace('a', 'bb')|indent(2) }}
      {{- loop.cycle('x', 'y') }}{{ loop.index0 % 2 == 0 }}{{ loop.index is odd }}
      {%- for key, value in m.items() %}{{ '{}={!r:>9}'.format(key, value) }}{% endfor %}
      {%- for key, value in m|items %}{{ '%s %5s' % (key, 1.5) }}{{ none }}{% endfor %}
    {%- endfor %}
    {%- set block %}{{ ns.text|title }}{{ missing }}{{ missing|default('-') * 3 }}{% endset %}
    {%- set first, second = (messages|selectattr('role', 'equalto', 'user')|first).role, 2 %}
    {%- filter lower %}{{ block|safe + '<B>' }}{{ {'a': [first, second]} }}{% endfilter %}
    {{- '-'.join(messages|map(attribute='role')|unique) }}{{ missing ~ ns.last }}"""
    parts = [{"type": "text", "text": "a é"}, {"type": "text", "text": "b"}]
    messages = [
        {"role": "system", "content": "rules"},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": " so </think>\nyes\nand "},
    ]
    plain = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    assert ChatTemplate(source, {}).render(messages) == plain.render(messages=messages)


def test_text_that_a_template_has_let_go_does_not_count(monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATE_CHARACTERS", LIMIT)
    source = (
        "{% set ns = namespace(text='') %}{% for m in messages %}"
        "{% set ns.text = ns.text + m.content|trim %}{% endfor %}{{ ns.text }}"
    )
    messages = [{"role": "user", "content": "a" * 500}] * 100
    assert ChatTemplate(source, {}).render(messages) == "a" * 50_000


def test_a_long_prompt_is_refused_before_it_is_tokenized_whole(tiny, monkeypatch):
    configure(tiny / "model.onnx", task="generate", generation={"context": 50_000})
    model = LanguageModel(open_project(str(tiny), Job()), Job())
    assert len(model.text_prompt("7" * 49_999)) == 49_999
    lengths = []
    tokenize = model._tokenize

    def noting(text, special_tokens):
        lengths.append(len(text))
        return tokenize(text, special_tokens)

    monkeypatch.setattr(model, "_tokenize", noting)
    with pytest.raises(PromptTooLong, match=r"over [\d,]+ tokens"):
        model.chat_prompt([{"role": "user", "content": "7" * 2_000_000}])
    assert sum(lengths) < 100_000
