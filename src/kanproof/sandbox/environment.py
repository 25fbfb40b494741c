"""The environment of workers, set-up and checks: what they get of ours, and their caches."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from kanproof.model.limits import CONFIG_BYTES
from kanproof.model.settings import Landing
from kanproof.util.globs import expand
from kanproof.util.secrets import SHORTEST_SECRET, looks_random, printed_forms, secrets_in

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ONEAPI_DEVICE_SELECTOR")
_GPU_DEVICES = ("nvidia*", "kfd", "dri")


def gpu_devices() -> list[str]:
    """The GPU devices to open, if this process was given any. The variable picks among them."""
    if not any(map(os.environ.get, _GPU_VARIABLES)):
        return []
    return [str(path) for pattern in _GPU_DEVICES for path in Path("/dev").glob(pattern)]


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
_TOOLCHAINS = """
    PYENV_ROOT PYENV_VERSION RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT GOFLAGS JAVA_HOME NVM_DIR
    UV_PYTHON_INSTALL_DIR MISE_DATA_DIR ASDF_DATA_DIR ASDF_DIR VOLTA_HOME RBENV_ROOT
"""
_GPUS = " ".join(_GPU_VARIABLES)
_ALWAYS = f"{_BASICS} {_PROXIES} {_CERTIFICATES} {_PACKAGE_INDEXES} {_TOOLCHAINS} {_GPUS}".split()

_MOST_COPIED_FILES, _MOST_COPIED_VALUES = 100, 500  # in a folder, and in a file; more is data
# Masking "development" or "127.0.0.1" would garble tests' names and what a worker writes.
_PLAIN_SETTING = r"[a-z]+|\d+(\.\d+){3}"
_ENV_FILE_LINE = r"""(?m)^[ \t]*(?:export )?(\w+) *= *(?:"([^"]*)"|'([^']*)'|(\S*))"""


def allowed_environment(granted: Iterable[str]) -> dict[str, str]:
    """What every command needs, and the `granted` names, which may be globs."""
    return {"PATH": os.defpath} | _matching([*_ALWAYS, *granted])


def named_paths() -> list[Path]:
    """The certificates and local package indexes that the usual variables name."""
    names = f"{_CERTIFICATES} {_PACKAGE_INDEXES} TZDIR".split()
    values = (os.environ.get(name, "") for name in names if not name.endswith("_CONFIG_FILE"))
    words = {word for value in values for word in (value, *re.split(r"[\s,:|]", value))}
    return [Path("/", word.lstrip("/")) for word in sorted(words) if word.startswith("/")]


def granted_secrets(granted: Iterable[str]) -> tuple[str, ...]:
    """What to mask: granted values, and the password in any address that is passed on."""
    ordinary = _matching(_ALWAYS)
    extra = {name: value for name, value in _matching(granted).items() if name not in ordinary}
    values = (value.strip() for value in extra.values() if len(value.strip()) >= SHORTEST_SECRET)
    return _to_mask([*values, *secrets_in(ordinary | extra)])


def likely_secrets(variables: Mapping[str, str]) -> tuple[str, ...]:
    """What to mask among variables that nobody picked out, most of which are harmless."""
    ordinary = _matching(_ALWAYS)
    others = (value.strip() for name, value in variables.items() if name not in ordinary)
    return _to_mask([*filter(looks_random, others), *secrets_in(dict(variables))])


def copied_secrets(landing: Landing | None) -> tuple[str, ...]:
    """What to mask from the `copy` files, and from those at the top of a `copy` folder."""
    if landing is None:
        return ()
    secrets: list[str] = []
    for name in expand(landing.repo, landing.copy):
        path = Path(landing.repo, name)
        for file in islice(path.glob("*"), _MOST_COPIED_FILES) if path.is_dir() else [path]:
            with suppress(OSError):  # then it is not copied either
                if file.is_file() and file.stat().st_size <= CONFIG_BYTES:
                    secrets += _secrets_in_file(file.read_text("utf-8-sig", "surrogateescape"))
    return _to_mask(secrets)


def _secrets_in_file(text: str) -> list[str]:
    """Its variables' values; JSON's secret fields; and lines of a key or token."""
    variables = parse_env_file(text)
    long = (value for value in variables.values() if len(value) >= SHORTEST_SECRET)
    values = (value for value in long if not re.fullmatch(_PLAIN_SETTING, value))
    keys = filter(looks_random, re.findall(r"(?m)^[\w+/.-]+=*$", text))
    as_json = secrets_in(text) if text.lstrip().startswith("{") else ()
    return [*secrets_in(variables), *as_json, *values, *keys][:_MOST_COPIED_VALUES]


def unmatched_copies(landing: Landing | None) -> list[str]:
    """A warning for each entry of `copy` that would bring nothing."""
    return [
        f"`copy` has {pattern}, which matches nothing in {landing.repo}."
        for pattern in (landing.copy if landing else ())
        if landing and not expand(landing.repo, [pattern])
    ]


def parse_env_file(text: str) -> dict[str, str]:
    return {name: "".join(value) for name, *value in re.findall(_ENV_FILE_LINE, text)}


def _to_mask(secrets: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({form for secret in secrets for form in printed_forms(secret)}))


def is_granted(name: str, patterns: Sequence[str]) -> bool:
    """The last name or glob that matches decides, and one that starts with `!` withholds."""
    matches = (each for each in reversed(patterns) if _is_match(name, each.removeprefix("!")))
    return not next(matches, "!").startswith("!")


def _is_match(name: str, pattern: str) -> bool:
    """Compiling a glob for every plain name would slow each start."""
    return name == pattern or (not pattern.isidentifier() and fnmatchcase(name, pattern))


def _matching(patterns: Iterable[str]) -> dict[str, str]:
    listed = list(patterns)
    return {name: value for name, value in os.environ.items() if is_granted(name, listed)}
