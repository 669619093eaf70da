"""The `sutler` command. The two verbs whose start-up time matters skip the command-line library."""

import io
import os
import sys

QUICK_OPTIONS = ("--config", "--project")  # of `serve`


def _cope_with_locale() -> None:
    """An ASCII locale is one that nobody chose, so files and terminals are taken to be in UTF-8."""
    if sys.getfilesystemencoding() == "ascii" and not sys.flags.utf8_mode and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":  # a pipe must get a result whole
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    _cope_with_locale()
    words = sys.argv[1:]
    if words[:1] == ["hint"] and "--help" not in words:
        from sutler.cli.hint import main as hint

        sys.exit(hint(words[1:]))
    import gc

    gc.set_threshold(20_000)  # at Python's 700, it collects again and again during imports and bursts of calls
    from sutler.process.programs import ignore_working_folder

    ignore_working_folder()
    serving = words in ([], ["serve"]) or (len(words) == 3 and words[0] == "serve" and words[1] in QUICK_OPTIONS)
    if serving and "_SUTLER_COMPLETE" not in os.environ:  # shell completion runs us with no words
        gc.disable()  # what these imports make lives as long as the process, so it is never searched for garbage
        from pathlib import Path

        from sutler.server.stdio import serve

        gc.freeze()
        gc.enable()
        if not words and sys.stdin.isatty():
            print("Serving MCP on standard input. `sutler --help` lists the commands; Ctrl-C stops.", file=sys.stderr)
        sys.exit(serve(**{words[1].removeprefix("--"): Path(words[2])}) if words[2:] else serve())
    from sutler.cli.main import build

    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    build(words[0] if words else None)(words, prog_name="sutler")


if __name__ == "__main__":
    main()
