"""Credential files that no attempt may read, and startup files that none may be allowed to write."""

import os
import pwd
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

_CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".password-store", ".pgpass", ".my.cnf", ".vault-token", ".Xauthority"),
    *(".aws", ".azure", ".kube", ".oci", ".boto", ".s3cfg"),
    *(".config/gcloud", ".config/doctl", ".config/rclone"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".config/sops", ".config/op"),
    *(".docker", ".config/containers/auth.json", ".config/helm", ".pypirc", ".config/pypoetry/auth.toml"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/uv/credentials"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/hub", ".config/glab-cli"),
    *(".config/temporalio", ".config/tcld", ".local/share/keyrings", ".local/share/kwalletd"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware"),
    *(".bash_history", ".zsh_history", ".local/share/fish"),
)
_SYSTEM_CREDENTIALS = ("/etc/shadow", "/etc/gshadow", "/run/secrets", "/run/credentials")
_SETTINGS_FILES = (
    *(".npmrc", ".yarnrc.yml", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".bundle/config"),
)
_CREDENTIAL_PATTERN = re.compile(
    rb"_auth|token|password|secret|npmAuth|://[^/@\s]+@|^BUNDLE_\S+: \S+:\S", re.I | re.M
)
# A setting such as `_authToken=${NPM_TOKEN}` contains no credential: the variable does.
_VARIABLE_REFERENCE = re.compile(rb"""^[^@\n]*?[=:] *["']?\$\{\w+\??\}["']? *\r?$""", re.M)
_STARTUP_FILES = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".bashrc.d"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin", ".config/fish", ".gitconfig", ".config/git"),
    *(".config/autostart", ".config/systemd", ".config/environment.d", ".local/bin", "bin"),
    *(".cargo/bin", ".cargo/env", ".cargo/config.toml"),
    *(".claude.json", ".claude/settings.json", ".claude/hooks", ".claude/plugins", ".claude/CLAUDE.md"),
    *(".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".gemini/extensions"),
    *(".grok/config.toml", ".grok/hooks", ".config/opencode"),
)
_SYSTEM_STARTUP_PATHS = ("/etc", "/proc", "/sys", "/var/spool/cron")
_CREDENTIAL_PATH_VARIABLES = (
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "KUBECONFIG", "DOCKER_CONFIG", "GH_CONFIG_DIR"),
    *("GNUPGHOME", "NETRC", "TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH", "TEMPORAL_TLS_KEY"),
)
_DEFAULT_PREFIX_BY_VARIABLE = {
    "XDG_CONFIG_HOME": ".config/",
    "XDG_DATA_HOME": ".local/share/",
    "CARGO_HOME": ".cargo/",
}

VARIABLES = ("HOME", *_DEFAULT_PREFIX_BY_VARIABLE, *_CREDENTIAL_PATH_VARIABLES)
"""The environment variables that the results of this module depend on."""


def list_credential_paths(environment: Mapping[str, str]) -> list[str]:
    settings_paths = filter(_contains_credentials, filter(os.path.isfile, list_settings_files(environment)))
    # Only the readable ones: denying one file in /etc also denies any that is replaced there later.
    system_paths = [path for path in _SYSTEM_CREDENTIALS if os.access(path, os.R_OK)]
    return [*_expand_home_paths(_CREDENTIALS, environment), *system_paths, *settings_paths]


def list_configured_credential_paths(
    environment: Mapping[str, str], declared_secrets: tuple[str, ...]
) -> list[str]:
    """Return the credential paths in the caller's and worker's variables, except `declared_secrets`."""
    names = [name for name in _CREDENTIAL_PATH_VARIABLES if name not in declared_secrets]
    values = [source.get(name, "") for source in (environment, os.environ) for name in names]
    paths = [path for value in values for path in value.split(os.pathsep)]
    return [path for path in paths if os.path.isabs(path) and path != os.devnull]


def list_settings_files(environment: Mapping[str, str]) -> list[str]:
    """Return package manager settings. They name registries, so are denied only if they have credentials."""
    return list(_expand_home_paths(_SETTINGS_FILES, environment))


def list_startup_files(environment: Mapping[str, str]) -> list[str]:
    """Return the paths whose content is later executed as the user, outside any sandbox."""
    return [*_expand_home_paths(_STARTUP_FILES + _SETTINGS_FILES, environment), *_SYSTEM_STARTUP_PATHS]


def list_home_directories(environment: Mapping[str, str]) -> list[str]:
    """Return the caller's home directory, the worker's, and the one in the user database."""
    homes = {environment.get("HOME"), os.environ.get("HOME")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    return sorted(filter(None, homes))


def _expand_home_paths(names: tuple[str, ...], environment: Mapping[str, str]) -> Iterator[str]:
    for home in list_home_directories(environment):
        yield from (os.path.join(home, name) for name in names)
    for variable, default_prefix in _DEFAULT_PREFIX_BY_VARIABLE.items():
        for directory in filter(None, {environment.get(variable), os.environ.get(variable)}):
            yield from (
                os.path.join(directory, n.removeprefix(default_prefix))
                for n in names
                if n.startswith(default_prefix)
            )


def _contains_credentials(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return bool(_CREDENTIAL_PATTERN.search(_VARIABLE_REFERENCE.sub(b"", file.read())))
    except OSError:
        return True
