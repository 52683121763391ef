"""The `mvfusion` command. Each subcommand calls one function of the package and says what usually comes next."""

import argparse
import shlex
import sys
import textwrap
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, NoReturn

from monai_mvfusion import __version__, console
from monai_mvfusion.cli.commands import ARCHIVE_OPTIONS, COMMANDS, Command
from monai_mvfusion.errors import InputError, flag, suggest

_SET_BY_ARGUMENTS = {"bundle_root", "datalist", "output_dir"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> None:
    console.set_up()
    name, options = parse(sys.argv[1:] if argv is None else argv)
    command = COMMANDS[name]
    from monai_mvfusion.integrations.deploy.host import load_cuda_runtime

    load_cuda_runtime()
    result = resolve_name(f"monai_mvfusion.{command.function}")(**options)
    if command.next_step and console.is_first_process():
        shown = {key: shlex.quote(str(value)) for key, value in (options | {"result": result}).items()}
        print(f"Next: {command.next_step.format(**shown)}")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the keywords for its function."""
    # MONAI spells options with underscores, and both spellings work here.
    words = [_hyphenated(word) for word in argv] or ["--help"]
    if not words[0].startswith("-") and words[0] not in COMMANDS:
        raise InputError(f"There is no command {words[0]!r}. {suggest(words[0], COMMANDS)}")
    known, rest = _parser(words[0]).parse_known_args(words)
    options = vars(known)
    name = options.pop("command")
    if name == "predict":
        archive = [option[2:].replace("-", "_") for option in ARCHIVE_OPTIONS]
        options["index_options"] = {key: options.pop(key) for key in archive if key in options}
    if rest and not COMMANDS[name].config:
        valid = [word for word in COMMANDS[name].names if word.startswith("--")]
        raise InputError(f"{name} does not take {rest[0]}. {suggest(rest[0], [*valid, '--help'])}")
    return name, options | _config_ids(rest)


def _parser(asked: str) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mvfusion",
        description="Classify a breast from its CC and MLO mammograms. Research software, not a medical device.",
        epilog="Example: mvfusion demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        settings = _list_settings(command) if name == asked and command.config else ""
        subparser = commands.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            epilog=f"{settings}Example:\n  mvfusion {name} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for argument, keywords in command.names.items():
            subparser.add_argument(argument, **keywords)
    return parser


def _list_settings(command: Command) -> str:
    # Imported here, or `mvfusion --help` would take twice as long.
    from monai_mvfusion.configs import CONFIGS, options_of
    from monai_mvfusion.files import read_json

    ids = command.help_lists.split() or options_of(read_json(CONFIGS / command.config))
    usable = (flag(name) for name in ids if name not in (*_SET_BY_ARGUMENTS, *command.help_omits.split()))
    names = ", ".join(name for name in usable if name not in command.names)
    lines = textwrap.wrap(names, 78, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join([f"settings of {command.config}, each followed by its value:", *lines, "\n"])


def _hyphenated(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def _config_ids(words: list[str]) -> dict[str, Any]:
    """`--ID VALUE ...`, with values read as `python -m monai.bundle` reads them."""
    if not words:
        return {}
    from fire.parser import DefaultParseValue

    values: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            current = values[name.replace("-", "_")] = [value] if equals else []
        elif values:
            current.append(word)
        else:
            raise InputError(f"{word!r} is one argument too many. Put quotes around a path with spaces.")
    if taken := values.keys() & _SET_BY_ARGUMENTS:
        raise InputError(f"{flag(taken.pop())} is for `python -m monai.bundle`. Here the arguments and --out set it.")

    def read(name: str, text: str) -> Any:
        return None if text.lower() in ("none", "null") else text if name == "pretrained" else DefaultParseValue(text)

    return {name: read(name, ",".join(parts)) if parts else True for name, parts in values.items()}
