"""The examples in README.md and docs/, and the checks that need not run them."""

import argparse
import ast
import contextlib
import functools
import inspect
import itertools
import pkgutil
import re
import shlex
import textwrap
import typing
from pathlib import Path
from typing import NamedTuple

from flowdc.cli import COMMANDS, command_parser
from flowdc.cli.options import flags_from
from flowdc.settings.loading import checked_options

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELLS = ("sh", "console")

_FENCE = re.compile(r"^ *```(\w*)([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_OTHERS_PROGRAMS = ("hf", "img2dataset", "pip", "printf", "vine_worker")


class Block(NamedTuple):
    page: Path
    line: int  # that of the opening fence
    language: str
    is_run: bool  # false after a fence such as ```python no-run
    text: str
    file: str | None  # after a fence such as ```python save-as=my.py

    def commands(self):
        """The lines that a user types, each with its continuations."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        return [line for line in lines if words_of(line)]


def blocks_of(page):
    text = page.read_text()
    for match in _FENCE.finditer(text):
        language, marks, code = match.groups()
        line = text.count("\n", 0, match.start()) + 1
        is_run, file = "no-run" not in marks.split(), marks.partition("save-as=")[2] or None
        yield Block(page, line, language, is_run, textwrap.dedent(code), file)


def spans_of(page):
    """The `code` in a page's sentences and tables."""
    return re.findall(r"`([^`]+)`", _FENCE.sub("", page.read_text()))


def words_of(command):
    """A command's words, up to a comment, a pipe or a redirection."""
    words = shlex.split(command, comments=True)
    return list(itertools.takewhile(lambda word: word not in ("|", ">"), words))


@functools.cache
def parsers():
    programs = {f"flowdc {name}": name for name in COMMANDS} | {"flowdc-manager": "manager"}
    return {program: command_parser(program, module, "") for program, module in programs.items()}


def flags_of(parser):
    flags = set(parser._option_string_actions)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            flags.update(*map(flags_of, action.choices.values()))
    return flags


def check_command(command):
    """Fail unless the program exists and takes these flags."""
    program, *words = words_of(command)
    if program == "flowdc":
        program += f" {words.pop(0)}"
    if program in parsers():
        try:
            args = parsers()[program].parse_args(words)
        except SystemExit as ended:
            assert not ended.code, f"{program} does not take: {shlex.join(words)}"
        else:
            if hasattr(args, "config"):
                checked_options(flags_from(args), None)
    elif program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text(), f"no target {words[0]}"
    elif program in ("python", "torchrun"):
        _check_script(words)
    else:
        assert program in _OTHERS_PROGRAMS, f"{program} is not ours, nor in _OTHERS_PROGRAMS"


def _check_script(words):
    if words[0] == "-m":
        module, flags = ROOT / words[1].replace(".", "/"), words[2:]
        script = module / "__main__.py" if module.is_dir() else module.with_suffix(".py")
    else:
        name, *flags = itertools.dropwhile(lambda word: not word.endswith(".py"), words)
        script = ROOT / name
    source = script.read_text()
    for flag in flags:
        if flag.startswith("--") and flag != "--help":
            assert f'"{flag}"' in source, f"{script.name} has no {flag}"


def keywords_of(function):
    """The names that `function` takes, or None if it takes any."""
    names = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            names.add(name)
        elif typing.get_origin(parameter.annotation) is typing.Unpack:
            names.update(typing.get_args(parameter.annotation)[0].__annotations__)
        else:
            return None
    return names


def check_python(code, names):
    """Fail unless what `code` imports from flowdc, and uses of `names`, exists."""
    nodes, names = list(ast.walk(ast.parse(code))), dict(names)
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("flowdc"):
            for alias in node.names:
                found = pkgutil.resolve_name(f"{node.module}:{alias.name}")
                names[alias.asname or alias.name] = found

    def resolve(node):
        if isinstance(node, ast.Attribute) and (owner := resolve(node.value)) is not None:
            return getattr(owner, node.attr)
        return names.get(node.id) if isinstance(node, ast.Name) else None

    for node in nodes:
        resolve(node)
        if isinstance(node, ast.Call) and (function := resolve(node.func)):
            given = {keyword.arg for keyword in node.keywords if keyword.arg}
            unknown = given - (keywords_of(function) or given)
            assert not unknown, f"{ast.unparse(node.func)} does not take {unknown}"


@contextlib.contextmanager
def blaming(block):
    """Make a failure say which example it was."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in the example at {block.page.name}:{block.line}")
        raise
