"""Locates Maven's local repository from MAVEN_OPTS and settings.xml."""

import os
import pwd
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def find_local_repository(environment: Mapping[str, str]) -> str | None:
    """Return the repository's path. Java takes `user.home` from the user database, not from HOME."""
    properties = dict(re.findall(r"-D([\w.]+)=(\S+)", environment.get("MAVEN_OPTS", "")))
    if "maven.repo.local" in properties:
        return str(properties["maven.repo.local"])
    home = properties.get("user.home")
    with suppress(KeyError):
        home = home or pwd.getpwuid(os.getuid()).pw_dir
    if not home:
        return None
    with suppress(OSError):
        settings = re.sub(r"(?s)<!--.*?-->", "", Path(home, ".m2/settings.xml").read_text(errors="replace"))
        if match := re.search(r"<localRepository>\s*(.*?)\s*</localRepository>", settings):
            return re.sub(
                r"\$\{env\.(\w+)\}",
                lambda name: environment.get(name[1], ""),
                match[1].replace("${user.home}", home),
            )
    return f"{home}/.m2/repository"
