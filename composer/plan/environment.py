"""The variables that a prefix sets, and the scripts that set them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from composer.errors import InvalidInput
from composer.layout import CSH_SCRIPT, ENV_SCRIPT, FISH_SCRIPT
from composer.plan.entries import Entries, render
from composer.prefix.model import EnvChange
from composer.quoting import quote_in_flags
from composer.resolve.problem import Resolution
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Action, Setting


def environment_changes(
    resolution: Resolution, prefix: Path, later: Sequence[Setting] = ()
) -> tuple[EnvChange, ...]:
    """Return one combined change for each variable. The `later` settings follow those of the recipes."""
    by_name: dict[str, list[Setting]] = {}
    for setting in _all_settings(resolution, later):
        if setting.action == Action.LEAVE:
            by_name.pop(setting.name, None)
        else:
            by_name.setdefault(setting.name, []).append(setting)
    return tuple(_combine_settings(name, settings, str(prefix)) for name, settings in by_name.items())


def add_activation_scripts(entries: Entries, changes: Sequence[EnvChange], prefix: Path) -> None:
    for path in (ENV_SCRIPT, FISH_SCRIPT, CSH_SCRIPT):
        entries.add_text(path, render(path, changes=changes, prefix=prefix))


def _all_settings(resolution: Resolution, later: Sequence[Setting]) -> Iterator[Setting]:
    """Yield every setting in order. The profile's come last, so that they can change any other."""
    profile = resolution.profile
    yield Setting("COMPOSER_PREFIX", Action.SET, ("${prefix}",))
    yield Setting("PATH", Action.PREPEND, ("${prefix}/bin",), ":")
    if profile.library_path:
        yield Setting("LD_LIBRARY_PATH", Action.PREPEND, ("${prefix}/lib",), ":")
    yield Setting("CMAKE_PREFIX_PATH", Action.PREPEND, ("${prefix}",), ":")
    yield Setting("PKG_CONFIG_PATH", Action.PREPEND, ("${prefix}/lib/pkgconfig",), ":")
    for choice in resolution.choices.values():
        for output in choice.outputs:
            yield from output.settings
    for name, template in toolkit_facts().architecture_variables.items() if profile.architectures else ():
        value = ";".join(template.render(gpu=gpu) for gpu in profile.architectures)
        yield Setting(name, Action.SET, (value,))
    yield from later
    yield from profile.settings


def _combine_settings(name: str, settings: Sequence[Setting], prefix: str) -> EnvChange:
    separators = sorted({setting.separator for setting in settings} - {""}) or [":"]
    if len(separators) > 1:
        message = f"{name} is given the separators {' and '.join(map(repr, separators))}"
        raise InvalidInput(message, f"leave `separator` out of the profile's {name}")
    change = EnvChange(name, separator=separators[0])
    word = quote_in_flags(prefix) if change.separator == " " else prefix
    for setting in settings:
        text = prefix if setting.action == Action.SET else word
        value = change.separator.join(setting.values).replace("${prefix}", text)
        change = _apply_action(change, setting.action, value)
    return change


def _apply_action(change: EnvChange, action: Action, value: str) -> EnvChange:
    if action == Action.SET:
        return EnvChange(change.name, value, separator=change.separator)
    if change.value is not None:
        parts = (value, change.value) if action == Action.PREPEND else (change.value, value)
        return change._replace(value=change.separator.join(filter(None, parts)))
    # Deduplicate directories, but not the words within flags, which may repeat.
    entries = tuple(value.split(":")) if change.separator == ":" else (value,)
    if action == Action.PREPEND:
        return change._replace(prepend=tuple(dict.fromkeys(entries + change.prepend)))
    return change._replace(append=tuple(dict.fromkeys(change.append + entries)))
