"""Recognises a secret by its name and by its value. hiding.py takes them out of text."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

HIDDEN = "****"
MIN_LONG = 8
"""A shorter text may be a part of any word, number or file name by chance."""

SECRET_NAME = re.compile(
    r"(?i)token(?!iz)|secret|passw|credential|(^|_)(api_?)?key($|_)|_pwd?$|(^|_)(?<!ward_)"
    r"(pass(phrase|code)?|pat|pin|auth|authorization|bearer|jwt|creds|cookie|dsn|webhook)"
    r"(_(header|url|uri|string|value))?$"
)
# Programs also have a `--pad-token` and a `--sort-key`. These names have no second meaning.
_SURE_NAME = re.compile(
    r"(?i)(secret|passw(or)?d|pass(phrase|code)|_pwd?|(^|_)(?<!ward_)(pass|pin)|credentials?"
    r"|(api|access|auth|private|secret|license|hf|hub)_?(key|token)|^token|authorization)$"
)
_NAMES_A_PATH = re.compile(r"(?i)_(file|path|dir|home)$")
_NAMES_AN_ID = re.compile(
    r"(?i)(^|_)(sha\d*|commit|rev(ision)?|ref|hash|digest|checksum|md5|(uu)?id|devices?|version"
    r"|tag|base(line)?|head|before|after|from|to|(host)?name|host|node|model|arch|image|run|seed)$"
)
_NAMES_A_SETTING = re.compile(
    r"(?i)^(LC|XDG|GITHUB|RUNNER|CI|SLURM|CONDA|PYTEST)_"
    r"|(^|_)(project|env|user|logname|dataset|branch|backend|mode|type|term|desktop|session|task)$"
)
_LONG_WORD = re.compile(
    r"(?=.*[^\W\d])(?:(?=.*\d)[\w+=!#$%^&*@-]{12,}|[\w+=!#$%^&*@-]{16,})"
    r"|(?=.*[^\W\d_]{6})(?=.*\d)(?!.*\d\.\d)[\w+=!#$%^&*@.:-]{16,}"
)
_IN_A_CONNECTION = re.compile(r"(?i);\s*pwd=([^;\s]+)")

# In each pattern, the last group that matches is the secret.
SHAPES = re.compile(
    r"\b((?:gh[pousr]_|github_pat_|glpat-|hf_|api_org_|sk-|[sr]k_(?:live|test)_|xox[a-z]-|npm_|gsk_"
    r"|pypi-Ag|dckr_pat_|nvapi-|wandb_v1_|AIza)"
    r"(?=[\w-]{0,60}?[A-Za-z0-9]{16})(?=[\w-]{0,60}[A-Z\d])[\w-]+"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,2000}\.eyJ[\w-]+\.[\w-]*)"
    r"|\bBearer ((?=\S{0,60}\d)[\w.~+/=-]{12,})"
    r"|Authorization['\"]?: ['\"]?(?:Basic|Bearer|[Tt]oken) ([\w.~+/=-]{6,})"
    r"|BEGIN [A-Z ]*PRIVATE KEY-----((?:[A-Za-z0-9+/=\s]|\\n)*)"
    r"|://[^/\s:@]{0,200}:([^/\s]+)@"
)
IN_URL = re.compile(
    r"(?i)://(?!git@[^@/\s]*/)([^/\s]+)(?=@)"
    r"|[?&][\w-]{0,40}(?:token|signature|\bsig|password|secret|api_?key)=([^&\s]+)"
)
URL = re.compile(r"://[^/\s]*(/\S*)")
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]{1,60})['"]? ?[:=] ?(?=['"]?([^\s,;&'"]{1,2000}))""")
_ASSIGNED_TEXT = re.compile(
    r"""[:=](?= ?['"]?(?![-+]?\d*\.\d)(?=[\d+/=.eE-]{0,40}[A-DF-Za-df-z])"""
    r"""([\w+/=.!#%@^~-]{8,2000}))"""
)
_LAST_NAME = re.compile(r"""(?<![\w.-])([\w.-]+)['"]? ?$""")
_PLAIN = re.compile(r"[<\[|/]*(([^\W\d_]{1,15}\d{0,2}|\d{1,4})([_./ ]+|[>\]|]*$))+")
_PATH = re.compile(r"^[~.]*/?[a-z_.][a-z0-9_.-]{2,}/|\.[a-z][a-z0-9]{0,10}$")
_BASE64 = re.compile(r"(?=[A-Za-z0-9+/]{32,}=*$)(.*?[a-z][A-Z]){4}.*")
_HEX = re.compile(r"(?i)(?=.*\d)(?=.*[a-f].*[a-f])([\da-f]{16,}|[\da-f]{8}(-[\da-f]{4,12}){4})")
_PASSWORD = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*([!#$%^&]|@[a-z]))[\w!#$%^&*@?-]{8,64}")


def _is_a_word(part: str) -> bool:
    if len(part) <= 3:
        return bool(re.fullmatch("[A-Z][aeiou][a-z]", part))
    has_vowels = 4.5 * len(re.findall("(?i)[aeiouy]", part)) >= len(part)
    return (
        has_vowels
        and len(part) < 16
        and not re.search("(?i)[^aeiouy]{5}|q[^uw]|[jvx][^aeiouy]{2}", part)
    )


def _is_random(piece: str) -> bool:
    """Tells `q7Xw2LpZ9v` from `Phi3VForCausalLM`: it changes class often, and has few words."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", re.sub(r"(?<=\d)x(?=\d)", "", piece))
    in_words = sum(map(len, filter(_is_a_word, parts))) / max(1, len(piece))
    if len(piece) >= 20:
        return in_words < 0.65 and len(re.findall(r"\D", piece)) > 4
    is_choppy = len(parts) >= 5 + (len(piece) < 14) and len(piece) < 3.3 * len(parts)
    is_garbled = len(piece) >= 12 and re.search(
        "[b-df-hj-np-tv-xz]{6}|[B-DF-HJ-NP-TV-XZ]{7}", piece
    )
    return len(piece) >= 10 and bool(is_choppy or is_garbled) and in_words < 0.4


def looks_random(word: str, name: str = "") -> bool:
    """A hash, a UUID or a short code is no secret if its `name` says what it is."""
    pieces = re.findall("[A-Za-z0-9]+", word)
    if _NAMES_AN_ID.search(name):
        return any(len(p) >= 20 and _is_random(p) and not _HEX.fullmatch(p) for p in pieces)
    if re.fullmatch(r"[\w+/-]{16,}=*", word) and len(re.findall("[a-z][A-Z]", word)) > 2:
        pieces.append("".join(pieces))  # in base64, signs are digits
    is_hex = any(map(_HEX.fullmatch, [word, *pieces]))
    return is_hex or bool(_PASSWORD.fullmatch(word)) or any(map(_is_random, pieces))


def _is_named_secret(name: str, value: str) -> bool:
    """A switch, a count, a fraction or a path is none, whatever its name."""
    is_sure = _SURE_NAME.search(name)
    digits = "+" if "TOKENS" in name.upper() else "{1,3}" if is_sure else "{1,5}"
    fraction = "" if is_sure else r"|-?\d*\.\d+(e-?\d+)?"
    if re.fullmatch(rf"(?i)\d{digits}{fraction}|true|false|yes|no|on|off|none", value or "0"):
        return False
    is_path = value.startswith("/") and (_NAMES_A_PATH.search(name) or os.path.exists(value))
    return bool(SECRET_NAME.search(name) and not is_path)


def _as_name(option: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", option).strip("_")


@lru_cache(maxsize=4096)
def _announces_a_secret(option: str) -> bool:
    """The last word decides, as `--token-mixer` and `--key-file` take none."""
    name = _as_name(option)
    ends = [match.end() for match in SECRET_NAME.finditer(name)]
    is_switch = re.match("(?i)(use|no|with|without|enable|disable)_", name)
    return bool(_SURE_NAME.search(name) or len(name) in ends) and not is_switch


def _is_secret_option(option: str, value: str) -> bool:
    if not (_announces_a_secret(option) and _is_named_secret(name := _as_name(option), value)):
        return False
    is_plain = len(value) < MIN_LONG or _PLAIN.fullmatch(value) or _PATH.search(value)
    return bool(_SURE_NAME.search(name) or not is_plain)


def assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans of the values in a configuration, such as `password: swordfish`."""
    for match in _ASSIGNED_TEXT.finditer(text):
        name = _LAST_NAME.search(text[max(0, match.start() - 40) : match.start()])
        if name and _is_secret_option(name[1], match[1]):
            is_prose = name[1].lower() in ("token", "pass") and _PLAIN.fullmatch(match[1])
            yield from [] if is_prose else [match.span(1)]


def _by_value(value: str, name: str) -> Iterator[str]:
    for match in SHAPES.finditer(value):
        yield from (secret := match[match.lastindex or 0], unquote(secret))
    yield from _IN_A_CONNECTION.findall(value)
    for match in IN_URL.finditer(value):  # a name alone before the `@` is mostly a user's
        yield from filter(None, [match[2], looks_random(match[1] or "") and match[1]])
    for match in _ASSIGNED.finditer(value):
        yield from [match[2]] * _is_secret_option(match[1], match[2])
    for word in re.split(r"""[\s,;'"]+""", value):
        if url := URL.search(word):
            steps = re.findall(r"(?<=[/=])[\w-]{20,}(?![\w.-])", url[1])
            yield from (step for step in steps if looks_random(step, "id"))  # or it is a hash
            continue
        assigned = re.fullmatch(r"([\w.-]{1,30})=([^=].*)", word)
        own, word = (_as_name(assigned[1]), assigned[2]) if assigned else (name, word)
        is_path = (_PATH.search(word) and not _BASE64.fullmatch(word)) or _NAMES_A_PATH.search(own)
        if not is_path and looks_random(word, own) and not os.path.exists(word):
            holders = (holder for holder, text in os.environ.items() if text == word)
            yield from [word] * all(looks_random(word, holder) for holder in holders)  # GITHUB_SHA


def _found(value: str, name: str, is_named: bool) -> list[str]:
    found = list(_by_value(value, name))
    if is_named and (url := URL.search(value)):  # a webhook's host is no secret
        found += [url[1][1:]] * (not found and len(url[1]) > MIN_LONG)
    elif is_named:
        found += [value.strip(), re.sub(r"(?i)^(basic|bearer|token) +", "", value.strip())]
    return [secret for secret in dict.fromkeys(found) if secret.strip() and HIDDEN not in secret]


def in_variable(name: str, value: str) -> list[str]:
    """Returns the secrets in an environment variable: all of its value, or parts of it."""
    return _found(value, name, _is_named_secret(name, value))


def is_suspect(name: str, value: str) -> bool:
    """Any long word may be a secret, and no report needs a variable that is only inherited."""
    is_a_word = _LONG_WORD.fullmatch(value) and not os.path.exists(value)
    return bool(is_a_word and not (_NAMES_AN_ID.search(name) or _NAMES_A_SETTING.search(name)))


def is_secret(name: str, value: str) -> bool:
    return bool(in_variable(name, value))


def in_option(option: str, value: str) -> list[str]:
    """Returns the secrets in the value of a program's option or parameter."""
    return _found(value, _as_name(option), _is_secret_option(option, value))


def in_arguments(args: list[str]) -> Iterator[str]:
    for before, word in zip(["", *args], args, strict=False):
        if assigned := re.fullmatch(r"(?s)([-+]*[\w.-]{1,30})=([^=].*)", word):
            yield from in_option(assigned[1], assigned[2])
        elif before in ("-u", "--user") and (login := re.fullmatch(r"[\w.@-]+:(.{4,})", word)):
            yield login[1]
        elif not word.startswith("-"):
            yield from in_option(before if re.fullmatch(r"-[\w.-]+", before) else "", word)
        if " -" in word:  # a command line for a shell, where `$NAME` is not yet a secret
            try:
                inner = shlex.split(word)
            except ValueError:
                inner = word.split()
            if inner != [word]:
                yield from (secret for secret in in_arguments(inner) if secret[0] != "$")
