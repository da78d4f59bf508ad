"""Saves a setting for all of the user's notebooks."""

import os
from typing import List, Optional

from tfguard.base import paths
from tfguard.base.locale import _
from tfguard.base.untrusted import clean
from tfguard.settings import chain, config_file, startup_file


def save(key: str, value: Optional[str]) -> List[str]:
    """None removes it. Returns sentences that say what was done."""
    path = paths.user_config()
    config_file.save(path, key, value)
    chain.use_language()
    message = _("Saved in {path}.") if value else _("Removed from {path}.")
    sentences = [message.format(path=clean(path))]
    if key == "autoload" and value != "on":
        startup_file.remove_from_profile()
    elif key == "autoload" and not startup_file.is_found():
        startup_file.copy_to_profile()
        message = _("IPython did not see tfguard's start-up file, so {path} was added.")
        sentences.append(message.format(path=clean(startup_file.in_profile())))
    variable = chain.VARIABLES[key]
    if os.environ.get(variable):
        sentences.append(_("{variable} is set, and wins over it.").format(variable=variable))
    return sentences
