"""Whatever a report holds stays text, in HTML, SVG and Markdown."""

import re
import shlex
from html.parser import HTMLParser

import matplotlib
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gpux_tui.reports.html import to_html
from gpux_tui.reports.markdown import to_markdown
from gpux_tui.reports.report import (
    Bar,
    BarChart,
    Bullets,
    CodeBlock,
    Facts,
    Paragraph,
    Plots,
    Report,
    ReportSection,
    ReportTable,
    ShellCommand,
)
from gpux_tui.reports.sections import with_short_targets
from gpux_widgets.charts import Chart, Label, Series, histogram

NAME = '$x$ </svg><script>"#010101"&amp; 猫'
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_|<>[]()!&~#$@:-+=1. a", "```", "<b>", "&amp;", "http://a.b", "www.a.b", ":+1:"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.tags[-1], data.strip()))


def report_of(*blocks, text="text"):
    return Report(text, text, text, "good", [ReportSection(text, blocks)])


def blocks_with(text):
    table = ReportTable([text, "b"], [[text, "1"]])
    return [Paragraph(text), Bullets([text]), table, Facts([(text, text)]), CodeBlock(text)]


def test_a_page_stands_alone_and_shows_every_name_as_text():
    points = [Series(NAME, 1, [1, 2, 3], [1, float("nan"), 3])]
    charts = [
        BarChart(NAME, [Bar(NAME, -1, "$1$", interval=(-2, 1)), Bar("\x1b\uffff", 2, "")], mark=0),
        histogram(NAME, [(NAME, 0, np.array([1.0]))]),
        Chart(NAME, points, y_log=True),
        Chart(NAME, [], "labelled", labels=[Label("1", 0, 1, 1), Label("2", 0, 1, 1)], x_limit=0),
        Chart("It is empty", [Series("none", 0, [], [])]),
    ]
    with matplotlib.rc_context({"text.usetex": True}):  # A user's own settings must not count.
        html = to_html(report_of(*blocks_with(NAME), Plots(charts), text=NAME))
    page = Page(html)

    assert (page.tags.count("svg"), page.tags.count("style")) == (4, 1)
    assert not {"script", "link", "img", "image", "a", "metadata"} & set(page.tags)
    assert "http" not in html.replace("http-equiv", "")
    assert "\x1b" not in html and "It is empty" not in html
    shown_in = {tag for tag, text in page.texts if text == NAME}
    assert shown_in >= {"title", "h1", "p", "li", "th", "td", "dd", "code", "figcaption", "text"}
    assert {("text", "$1$"), ("text", "1"), ("text", "2")} <= set(page.texts)
    ids = [value for name, value in page.attributes if name == "id"]
    references = re.findall(r'(?:url\(|href=")#(\w+)', html)
    assert len(set(ids)) == len(ids) and references and set(references) <= set(ids)


@settings(max_examples=60)
@given(TEXTS)
def test_markdown_shows_any_text_as_it_is(text):
    def parsed(text):
        return MARKDOWN.parse(to_markdown(report_of(*blocks_with(text), text=text)))

    tokens = parsed(text)
    assert [token.type for token in tokens] == [token.type for token in parsed("plain")]
    bare = text.strip()
    for token in tokens:
        if token.type == "inline":
            assert {child.type for child in token.children} <= {"text", "code_inline"}
            shown = "".join(child.content for child in token.children)
            assert shown in (bare, f"{bare}: {bare}", "b", "1")
    assert tokens[-1].content == text + "\n"


def test_markdown_mentions_nobody_and_has_no_formula():
    markdown = to_markdown(report_of(Paragraph("@anna fixed #12 for $x$ on cpu@box:threads=1")))
    assert r"`@anna` fixed `#12` for \$x\$ on cpu@box:threads=1" in markdown


@settings(max_examples=30)
@given(st.lists(st.text("~/ '\"$`\\\n;a"), min_size=1))
def test_a_command_splits_into_its_words_again(words):
    assert shlex.split(ShellCommand(words).text) == words


def test_a_long_table_is_folded_in_html_and_counted_in_markdown():
    rows = [[f"class {number}", "1%"] for number in range(1000)]
    report = report_of(ReportTable(["class", "found"], rows, max_shown=10))
    shown, folded = to_html(report).split("<details>")
    assert (shown.count(">class "), folded.count(">class ")) == (10, 990)
    markdown = to_markdown(report)
    assert markdown.count("| class ") == 11 and "leaves out 990 more" in markdown


def test_long_lists_of_layers_are_counted_but_a_command_keeps_them():
    layers = [f"/encoder/layer.{number}/MatMul" for number in range(4)]
    kept = (layers[:2], layers[:3], layers[1:])
    targets = [f"cpu:variant=int8,keep={'+'.join(names)},threads=1" for names in kept]
    report = with_short_targets(report_of(Bullets(targets), ShellCommand(targets)), targets)
    (names, command), (*_, last_list) = (section.blocks for section in report.sections)
    assert names.items == (
        "cpu:variant=int8,keep=(2 layers),threads=1",
        "cpu:variant=int8,keep=(3 layers),threads=1",
        "cpu:variant=int8,keep=(3 layers, list 2),threads=1",
    )
    assert (command.words, last_list.text) == (targets, "+".join(layers[1:]))
