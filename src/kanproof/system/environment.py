"""The part of our environment that workers, set-up and checks may see."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

import msgspec

from kanproof.system import gpus

_BASICS = "PATH HOME USER LOGNAME SHELL TZ TZDIR LANG LANGUAGE LC_*"
_PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy"
_CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
    GIT_SSL_CAINFO GIT_SSL_CAPATH PIP_CERT UV_NATIVE_TLS CARGO_HTTP_CAINFO
    NPM_CONFIG_CAFILE npm_config_cafile
"""
_PACKAGE_INDEXES = """
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST PIP_FIND_LINKS PIP_NO_INDEX PIP_CONFIG_FILE
    PIP_DEFAULT_TIMEOUT PIP_DISABLE_PIP_VERSION_CHECK UV_HTTP_TIMEOUT
    UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_INSECURE_HOST UV_FIND_LINKS
    UV_OFFLINE UV_CONFIG_FILE NPM_CONFIG_REGISTRY npm_config_registry YARN_REGISTRY
    YARN_NPM_REGISTRY_SERVER COREPACK_NPM_REGISTRY GOPROXY GOSUMDB GONOSUMDB GONOPROXY GOPRIVATE
    CARGO_REGISTRIES_*_INDEX
"""
_TOOLCHAINS = "PYENV_ROOT PYENV_VERSION RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT GOFLAGS JAVA_HOME"
_GPUS = " ".join(gpus.VARIABLES)
_ALWAYS = f"{_BASICS} {_PROXIES} {_CERTIFICATES} {_PACKAGE_INDEXES} {_TOOLCHAINS} {_GPUS}".split()

# Masking "1" or "true" would garble a log and hide nothing.
_SHORTEST_SECRET = 8
_SHORTEST_NAMED_SECRET = 6  # where the name says that it is one
_SECRET_NAME = r"(?i)KEY|TOKEN|SECRET|PASS"
_URL_CREDENTIAL = r"://(?:[^/@:\s]*:)?([^/@\s]+)@"


def allowed_environment(granted: Iterable[str]) -> dict[str, str]:
    """What every command needs, and the `granted` names, which may be globs."""
    return {"PATH": os.defpath} | _matching([*_ALWAYS, *granted])


def granted_secrets(granted: Iterable[str]) -> tuple[str, ...]:
    """What to mask: granted values, and the password in any address that is passed on."""
    ordinary = _matching(_ALWAYS)
    extra = {name: value for name, value in _matching(granted).items() if name not in ordinary}
    secrets = {value.strip() for name, value in extra.items() if _could_be_secret(name, value)}
    for value in (ordinary | extra).values():
        passwords = re.findall(_URL_CREDENTIAL, value)
        secrets.update(found for found in passwords if len(found) >= _SHORTEST_NAMED_SECRET)
    return tuple(sorted(secrets | {_as_in_json(secret) for secret in secrets}))


def _matching(patterns: Iterable[str]) -> dict[str, str]:
    names = set(patterns)
    globs = [name for name in names if not name.isidentifier()]
    return {
        name: value
        for name, value in os.environ.items()
        if name in names or any(fnmatchcase(name, glob) for glob in globs)
    }


def _could_be_secret(name: str, value: str) -> bool:
    shortest = _SHORTEST_NAMED_SECRET if re.search(_SECRET_NAME, name) else _SHORTEST_SECRET
    return len(value.strip()) >= shortest


def _as_in_json(secret: str) -> str:
    """Agents print JSON events, where quotes and line breaks are escaped."""
    return msgspec.json.encode(os.fsencode(secret).decode(errors="replace")).decode()[1:-1]
