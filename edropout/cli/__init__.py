"""The `edropout` command: it parses arguments and prints."""

import sys

from edropout._errors import InputError


def main() -> None:
    """Run the command line, turning faults that the user can mend into one message."""
    from edropout.cli._commands import app
    from edropout.cli._process import prepare_process

    try:
        prepare_process()
        app(prog_name="edropout")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error}. Check the free space and permissions; the same command then resumes."
        )
    except SystemExit as stop:
        if stop.code == 130:
            print("Interrupted. The same command resumes.", file=sys.stderr)
        raise
