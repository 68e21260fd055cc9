"""Keeping secrets out of what is stored. When in doubt, a text is hidden."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable

HIDDEN = "***"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(token|passw(or)?ds?|passphrase|passcode|secrets?|credentials?|cookie|webhook)"
    r"|(api|access|private|secret|license|wandb|ssh|auth)?key|keys|pass|pwd?|pin|pat|psk|otp|jwt"
    r"|o?auth|authorization|bearer|creds?|dsn|sas|sig|signature|login|header"
)
#: After such a word, as in --max-token-length, a name stands for no secret.
_MEASURES = re.compile(r"len(gth)?|size|count|dim|type|budget|dropout|rate|ratio|weight|memory")
_NAMED = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\s*(?:=|:(?!//))\s*""")
_FLAG_IN_TEXT = re.compile(r"(?<!\S)(--?[\w.-]+)\s+")
_SHAPES = re.compile(
    r"""(?<=://)(?:[^/\s]*|[^/\s:]*:\S*)(?=@)  # a user and a password
    | (?<![^\s=])[\w.+-]+:(?!//)[^\s@]+(?=@\w)  # the same, without a scheme
    | (?<=\b[Bb]earer\s)\S+ | (?<=\bBasic\s)\S+
    | -----BEGIN.*
    | \beyJ[\w-]{8,}(?:\.[\w-]*)+
    | (?<![A-Za-z0-9])(?:hf_|gh[pousr]_|github_pat_|glpat-|[spr]k[-_]|xox[a-z]-|AKIA|ASIA|AIza
        |ya29\.|pypi-|npm_|dapi|wandb_v\d)[\w-]{12,}
    | \b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b""",
    re.VERBOSE | re.DOTALL,
)
_QUERY = re.compile(r"(://[^\s?#]*[?#])\S+")
_LONG_WORD = re.compile(r"[A-Za-z0-9+]{20,}")
_BASE64 = re.compile(r"[\w+/-]{30,}=*", re.ASCII)
_NUMBER = re.compile(r"[-+]?(\d{1,6}|\d*\.\d+|[\d.]+[eE][-+]?\d{1,3})")
_PYTHON = re.compile(r"(.*[/\\])?(python|pypy)[\d.]*\w?(\.exe)?")
_CREDENTIALS = re.compile(
    r"(.*[/\\])?(\.env(\..*|rc)?|.*\.(env|pem|key|p12|pfx|jks|keytab|kdbx|gpg|crt)"
    r"|[._](netrc|pgpass|pypirc|npmrc|boto|s3cfg|databrickscfg|htpasswd|my\.cnf)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|kaggle\.json|.*service[-_]?account.*|stored_tokens|kubeconfig)"
    r"|(.*[/\\])?(\.(ssh|aws|gnupg|kube|docker|azure|config)|\.?secrets?|\.?credentials)[/\\].*",
    re.IGNORECASE,
)
_SHORTEST_VALUE, _LONGEST_TEXT = 6, 2000


@functools.lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a flag, a key or a variable is named like one that holds a secret."""
    words = [each.lower() for each in _WORD.findall(name)]
    return any(map(_SECRET_WORD.fullmatch, words)) and not _MEASURES.fullmatch(words[-1])


def is_number(text: str) -> bool:
    """Whether a text is a number such as a hyperparameter, and too short for a secret."""
    return bool(_NUMBER.fullmatch(text))


def holds_credentials(path: str) -> bool:
    """Whether a file is named like one of secrets. Even its digest would help to guess them."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    is_text = suffix in ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".py")
    return bool(_CREDENTIALS.fullmatch(path)) or (is_text and is_secret_name(stem))


def without_secrets(text: str) -> str:
    """Return a text with `HIDDEN` for whatever looks like a secret, or is one of this process's."""
    for value in _secret_values():
        text = text.replace(value, HIDDEN)
    if len(text) > _LONGEST_TEXT:  # a cut could fall within a secret, and spoil its shape
        return HIDDEN
    text = _SHAPES.sub(HIDDEN, _QUERY.sub(rf"\1{HIDDEN}", text))
    text = _BASE64.sub(lambda found: HIDDEN if _is_jumbled(found[0]) else found[0], text)
    text = _LONG_WORD.sub(lambda found: found[0] if _is_wordy(found[0]) else HIDDEN, text)
    names = (*_NAMED.finditer(text), *_FLAG_IN_TEXT.finditer(text))
    # All the rest goes, since nothing tells where a password ends.
    start = min((each.end() for each in names if is_secret_name(each[1])), default=len(text))
    return text[:start] + HIDDEN if text[start:] else text


def _is_wordy(word: str) -> bool:
    return len(re.findall(r"\d+", word)) < 3 and not word.isdigit() and not _is_jumbled(word)


def _is_jumbled(word: str) -> bool:
    return len(re.findall(r"[a-z\d][A-Z]", word)) * 8 > len(word)


def _secret_values() -> list[str]:
    names = (name for name in list(os.environ) if name not in ("PWD", "OLDPWD"))
    values = (os.environ.get(name, "") for name in names if is_secret_name(name))
    return sorted((each for each in values if len(each) >= _SHORTEST_VALUE), key=len, reverse=True)


def arguments_without_secrets(arguments: Iterable[object]) -> list[str]:
    """Return a command line, or a part of one, with its secrets and any `python -c` text hidden."""
    shown: list[str] = []
    before, is_pythons = "", False
    for argument in map(str, arguments):
        is_flag = bool(re.fullmatch(r"--?[\w.-]+", before))
        is_code = is_pythons and re.fullmatch(r"-\w*c", before)
        is_secret = is_flag and is_secret_name(before) and not argument.startswith("--")
        is_secret |= before in ("-p", "-k") and not (is_number(argument) or argument[:1] == "-")
        is_secret |= before in ("-u", "--user") and ":" in argument
        shown.append(HIDDEN if is_code or is_secret else without_secrets(argument))
        is_option = argument.startswith("-") or before in ("-X", "-W")
        is_pythons = bool(_PYTHON.fullmatch(argument)) or (is_pythons and is_option)
        before = argument
    return shown
