"""``dgseg serve``."""

import argparse
import signal
import threading
from pathlib import Path

from common.cli.startup import import_monai_alone


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_serve)
    parser.add_argument(
        "config", metavar="CONFIG", type=Path, help="a TOML file that names Orthanc, the bundles and where results go"
    )


def _serve(arguments: argparse.Namespace) -> int:
    from common.deploy.log import log_only_our_own_messages
    from common.deploy.service.config import read_config

    config = read_config(arguments.config)
    log_only_our_own_messages()
    import_monai_alone()
    from common.deploy.service.loop import serve

    stop = threading.Event()
    # From another thread, since a handler that takes the event's lock may interrupt the loop while that holds it.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stop.set).start())
    serve(config, stop)
    return 0
