"""The only code that reads the call stack: MONAI tells a config neither its path, its run id nor its overrides."""

import inspect

from monai.bundle import ConfigParser, ConfigWorkflow

from common.arguments import with_json_words
from common.engines.settings import check_run_id, check_settings
from common.entry_points import set_up_bundle_runner
from common.errors import DgsegError
from common.store.configs import canonical, check_format, read_config
from common.store.migration import migrated
from common.store.runs import earlier_recipe


def _callers() -> tuple[ConfigParser, ConfigWorkflow | None]:
    """The parser at work, with every overlay and override applied; and its workflow, if it has one."""
    parser, frame = None, inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, ConfigParser):
            parser = parser or caller
        elif isinstance(caller, ConfigWorkflow) and caller.parser is parser:
            return caller.parser, caller
    if parser is None:
        raise DgsegError("This component works only inside a bundle's config.")
    return parser, None


def find_bundle_root() -> str:
    """The folder above the running config's own."""
    _, workflow = _callers()
    if workflow is None:
        raise DgsegError("This config does not know where its bundle is. Set bundle_root.")
    return str(workflow.config_root_path.resolve().parent)


def check_invocation(bundle_root: str, config: str, run_id: str) -> ConfigParser:
    """Refuse a run id that would do no work and a setting that has no effect, and return the running config.

    A config of an earlier format becomes one of the current format here, since MONAI's runner reads the files itself.

    Args:
        config: the name of the bundle's own config file.
        run_id: the id that does that file's work.
    """
    set_up_bundle_runner()
    check_format(bundle_root)
    parser, workflow = _callers()
    original, actual = read_config(bundle_root, config), migrated(parser.get())
    if workflow:
        check_run_id(workflow.run_id, run_id, actual, original, config)
    if config == "train.json" and (earlier := earlier_recipe(actual, original)):
        actual = earlier
    else:
        # Only within components: a site or a folder may have any name.
        components = {name: entry for name, entry in actual.items() if isinstance(entry, dict) and name in original}
        actual = actual | with_json_words(components, original)
        check_settings(actual, original, config, bundle_root)
    if canonical(actual) != canonical(parser.get()):
        parser.set(actual)
        parser.parse()
    return parser
