import itertools

import numpy as np
import pytest
from oracle import Case, run_onnxruntime
from single_node import assert_fails, assert_gives

from opweave.errors import InvalidModelError, UnsupportedError
from opweave.ir import regex
from opweave.ir.regex_rewriting import rewriter

LETTERS = "abA1 \n\v-]{é٣"
TEXTS = np.array(["".join(each) for n in range(4) for each in itertools.product(LETTERS, repeat=n)], object)
PATTERNS = r"""
    \d\w*\s? \D\W\S [\W\d]+ [^\Da]b? [[:alpha:][:^print:]]+ [[:punct:]]* []a-]+ [^]b]* [a-b-1]+ [[a]
    \pL\p{Nd}? \P{Ll}+ [\p{^L}é]{2} \p{Any}. (?s).a (?i)a(?-i)a? a(?i)a|b (?i:É|[a]+)1?
    a$\n? (?m)a$\n^b \Aa*\z \B a\b.* .\B. (a|ab)(b|1)?? (a*)*b? (a|)+ (?P<x>a){2,} (?<y>a|b){1,2}1 (?U)a+ a{,2} a{ {a
    \x61\142?\x{e9}? \Q-]\E+ \Qa \v\-? ^*a ()
""".split()  # noqa: SIM905


def matching(pattern, x=TEXTS):
    return Case("pattern", "RegexFullMatch", [x], {"pattern": pattern}, on_host=True)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_matches_as_re2_does(pattern):
    attributes = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": "#"}
    for case in matching(pattern), Case("pattern", "Tokenizer", [TEXTS], attributes, domain="com.microsoft"):
        assert_gives(case, "reference", *run_onnxruntime(*case.build(is_open=False)))


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*b", "a*" * 20 + "b"])
def test_nested_repetition_takes_no_exponential_time(pattern):
    assert_gives(matching(pattern, np.array(["a" * 500], object)), "reference", np.array([False]))


@pytest.mark.parametrize("pattern", ["a*a*a*b", "[ab]*[ac]+d", "(a|b)*c", "a*b|c"])
def test_a_search_of_a_long_text_takes_linear_time(pattern):
    text = "a" * 30_000
    assert regex.compiled(pattern).split(text) == [text]
    assert rewriter(pattern.encode(), b"", True)(text.encode()) == text.encode()


def test_alternatives_and_nesting_take_no_exponential_time():
    for pattern in ("(" + "|".join("a" * 30) + ")") * 13 + "b", "(?:" * 90 + "a" + "*b?)" * 90 + "c":
        assert not regex.compiled(pattern).matches_whole("a" * 20)
        assert rewriter(pattern.encode(), b"", True)(b"a" * 20) == b"a" * 20


def test_a_text_that_is_too_costly_for_re_gives_the_same_matches():
    text = f"x{'a' * 500}b aab {'a' * 500}"
    assert regex.compiled("a*a*a*b").find_all(text, 1) == ["a" * 500 + "b", "aab"]
    assert rewriter(b"(a*?)a*(a)a*b", rb"<\1,\2>", True)(text.encode()) == b"x<,a> <,a> " + b"a" * 500


@pytest.mark.parametrize(
    "pattern",
    ["(a", "a)", "[a", "[b-a]", "*a", "a**", "a++", r"(a)\1", r"a\Z", "(?=a)", "a{1001}", "(a{99}){99}", "a\\"],
)
def test_what_re2_rejects(pattern):
    assert_fails(matching(pattern), "reference", InvalidModelError, "not valid RE2 syntax")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\p{Greek}", "general categories"),
        (r"\C", "single bytes"),
        pytest.param("a{1000}" * 101, "100,000 parts", id="long"),
        pytest.param(r"\pL" * 101, "100 of Unicode's", id="categories"),
    ],
)
def test_refused(pattern, message):
    assert_fails(matching(pattern), "reference", UnsupportedError, message)
