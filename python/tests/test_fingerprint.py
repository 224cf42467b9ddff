import subprocess
import sys
import textwrap
import threading

import pytest

import resview
from resview._fingerprint import fingerprint

PRELUDE = """
import argparse, collections, dataclasses, datetime, enum, functools, logging, pathlib, re, sys
import numpy as np
"""

# Each is a program whose `build` depends on the number that replaces `$`.
PROGRAMS = {
    "constant": "def build(w): return $",
    "nested code": "def build(w): return [lambda: $ for _ in w]",
    "default": "def build(w, n=$): return n",
    "keyword default": "def build(w, *, n=$): return n",
    "closure": "build = (lambda n: lambda w: n)($)",
    "global": "N = $\ndef build(w): return [N for _ in w]",
    "set": "S = {'a', 'b', 'c', 'd', ('e', $)}\ndef build(w): return w in {'x', 'y', 'z'} or S",
    "helper": "N = $\ndef helper(): return N\ndef build(w): return helper()",
    "recursion": "def odd(n): return build(n - $)\ndef build(n): return odd(n)",
    "cycle": "L = [$]\nL.append(L)\ndef build(w): return L",
    "partial": "build = functools.partial(lambda w, n: n, n=$)",
    "cached helper": "@functools.cache\ndef helper(): return $\ndef build(w): return helper()",
    "decorated": "import contextlib\n@contextlib.contextmanager\ndef helper(): yield $\ndef build(w): return helper()",
    "method": "class A:\n def __init__(self): self.n = $\n def run(self, w): return self.n\nbuild = A().run",
    "base class": "class A:\n @property\n def n(self): return $\nclass B(A):\n def __call__(s, w): s.n\nbuild = B()",
    "slots": "class A:\n __slots__ = ['n']\na = A()\na.n = $\ndef build(w): return a.n",
    "dataclass": "@dataclasses.dataclass\nclass C:\n n: int\n m: list = dataclasses.field(default_factory=list)\n"
    "c = C($)\ndef build(w): return c",
    "named tuple": "p = collections.namedtuple('P', 'n')($)\ndef build(w): return p",
    "enum": "class E(enum.Enum):\n A = $\ndef build(w): return E.A",
    "arguments": "args = argparse.Namespace(n=$, at=pathlib.Path('a'), day=datetime.date.min)\nbuild = lambda w: args",
    "pattern": "P, log = re.compile('a{$}'), logging.getLogger('x')\ndef build(w): return P, log",
    "counter": "C = collections.defaultdict(int, a=$)\ndef build(w): return C",
    "array": "A = np.zeros((3000, 1000), 'u1').T\nA[-1, -1] = $\ndef build(w): return A, np.float32",
    "masked array": "A = np.ma.masked_equal([1, 2], $)\ndef build(w): return A",
    "object array": "A = np.array(['a', $], object)\ndef build(w): return A",
    "library function": "from random import shuffle\nfrom numpy.random import rand\nfrom math import sin, cos\n"
    "f = [sin, cos][$ - 1]\ndef build(w): return shuffle, rand, f",
    "module's member": "import own_$ as own\ndef build(w): return own.helper()",
    "import within": "sys.modules['own'] = __import__('own_$')\ndef build(w):\n from own import helper\n helper()",
    "frame": "import pandas\nF = pandas.DataFrame({'a': ['x', 'y'], 'n': [0, $]})\ndef build(w): return F",
    "tensor": "import torch\nT = torch.full((2,), $, dtype=torch.bfloat16)\ndef build(w): return T",
    "tokenizer": "import tokenizers as t\nT = t.Tokenizer(t.models.WordLevel({'a': 0, 'b': $, 'c': 3}, 'a'))\n"
    "def build(w): return T",
}

PRINTER = """
import ast, sys
from resview._fingerprint import fingerprint
for program in ast.literal_eval(sys.stdin.read()):
    exec(program, space := {"__name__": sys.argv[1]})
    print(fingerprint(space["build"]))
"""


def of(program):
    exec(textwrap.dedent(program), space := {})
    return fingerprint(space["build"])


def test_each_dependency_counts_and_every_process_agrees(tmp_path, monkeypatch):
    for n in 1, 2:
        (tmp_path / f"own_{n}.py").write_text(f"import threading\nlock = threading.Lock()\ndef helper(): return {n}")
    programs = [PRELUDE + program.replace("$", n) for program in PROGRAMS.values() for n in "12"]
    (tmp_path / "printer.py").write_text(PRINTER)
    printed = []
    for seed, main, lines in ("1", "__main__", ""), ("2", "__mp_main__", "\n# moved down\n"):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        moved = repr([lines + program for program in programs])
        done = subprocess.run(
            [sys.executable, tmp_path / "printer.py", main], input=moved.encode(), stdout=-1, check=True
        )
        printed.append(dict(zip([(name, n) for name in PROGRAMS for n in "12"], done.stdout.split(), strict=True)))
    assert printed[0] == printed[1]
    assert [name for name in PROGRAMS if printed[0][name, "1"] == printed[0][name, "2"]] == []


def test_values_that_compare_equal_or_join_alike_differ():
    values = ["1", "1.0", "True", "'1'", "b'1'", "[1]", "(1,)", "{1}", "['a', 'b']", "['ab']", "0.0", "-0.0"]
    values += ["{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}", "10**5000"]
    assert len({of(f"X = {value}\ndef build(w): return X") for value in values}) == len(values)


def test_what_the_function_does_not_name_plays_no_part():
    assert of("X = 1\ndef build(w): return w.X") == of("import sys\nX = sys.stdin\ndef build(w): return w.X")


def test_shared_values_take_linear_time():
    assert of("X = ()\nfor _ in range(100): X = (X, X)\ndef build(w): return X") != of("def build(w): return X")


@pytest.mark.parametrize(
    ("program", "culprit"),
    [
        ("import threading\nlock = threading.Lock()\ndef build(w): lock", "the global 'lock'"),
        ("build = (lambda rows: lambda w: rows)(n for n in [])", "the closure variable 'rows'"),
        ("def build(w, a=1, mode=object()): pass", "the default of 'mode'"),
        ("from os import environ\ndef f(): environ\ndef build(w): f()", "global 'f', which uses the global 'environ'"),
        ("def build(w): globals()['x']", "'globals'"),
        ("X = []\nfor _ in range(10**4): X = [X]\ndef build(w): X", "'X' .it is nested too deeply"),
    ],
)
def test_what_has_no_fingerprint_is_named(program, culprit):
    with pytest.raises(TypeError, match=f"{culprit}.*key="):
        of(program)


def test_a_cache_without_a_key_follows_its_function(path, tmp_path):
    def cached(name):
        dataset = resview.open_or_build(path, lambda writer: writer.write({"name": [name]}))
        return dataset["name"][0], path.stat().st_ino

    train = cached("train")
    assert cached("train") == train
    assert (train[0], cached("test")[0]) == ("train", "test")

    for value in 1, 2:
        resview.append(tmp_path / "source", {"x": [value]})
        source = resview.open(tmp_path / "source")
        assert resview.open_or_build(path, lambda writer, rows=source: writer.write(rows[:]))["x"][-1] == value


def test_a_key_takes_the_place_of_the_fingerprint(path):
    lock = threading.Lock()

    def build(writer):
        with lock:
            writer.write({"x": [1]})

    with pytest.raises(TypeError, match="'lock'"):
        resview.open_or_build(path, build)
    resview.open_or_build(path, build, key="v1")
    assert len(resview.open_or_build(path, pytest.fail, key="v1")) == 1
