"""The Bazel view's data and quoting."""

import random
import shlex

from composer.plan.bazel.view import quote_rc
from composer.spec.catalogue import load_catalogue
from composer.spec.facts import bazel_rules


def test_the_data_names_real_components():
    assert bazel_rules().components.keys() <= load_catalogue().recipes.keys()


def test_any_text_stays_one_word():
    rng = random.Random(5)
    for _ in range(300):
        text = "".join(rng.choices("a /#'\"\\é=", k=rng.randrange(8)))
        assert shlex.split(quote_rc(text), comments=True) == [text]
