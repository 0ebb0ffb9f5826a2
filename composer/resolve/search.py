"""Backtracking search for one candidate per component that satisfies every pair rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import networkx as nx

from composer.errors import ComposerError
from composer.inventory.candidate import Candidate
from composer.resolve.constraints import PairRule
from composer.spec import limits

Domains = Mapping[str, Sequence[Candidate]]
_RulesByPair = Mapping[tuple[str, str], list[PairRule]]


def search(domains: Domains, pair_rules: Iterable[PairRule]) -> dict[str, Candidate] | None:
    """Return the best consistent choice of candidates, or None if there is none.

    Best means that the first component has the earliest candidate that can work, then the second,
    and so on. Rules that involve a component outside `domains` are ignored.
    """
    if not all(domains.values()):
        return None
    rules_by_pair: dict[tuple[str, str], list[PairRule]] = defaultdict(list)
    for pair_rule in pair_rules:
        if pair_rule.trigger in domains and pair_rule.target in domains:
            rules_by_pair[pair_rule.trigger, pair_rule.target].append(pair_rule)
    graph: nx.Graph[str] = nx.Graph(list(rules_by_pair))
    graph.add_nodes_from(domains)
    chosen: dict[str, Candidate] = {}
    # Solve unrelated groups separately, so a dead end among the compiler's parts does not retry every cuDNN.
    for group in nx.connected_components(graph):
        found = _backtrack({name: domains[name] for name in domains if name in group}, rules_by_pair)
        if found is None:
            return None
        chosen |= found
    return {name: chosen[name] for name in domains}


def _backtrack(domains: Domains, rules_by_pair: _RulesByPair) -> dict[str, Candidate] | None:
    """Search depth first with an explicit stack, since a long chain could exceed the recursion limit."""
    names = list(domains)
    stack = [_narrowed_domains(domains, names[0], names[1:], rules_by_pair)]
    steps = 0
    while stack:
        narrowed = next(stack[-1], None)
        if narrowed is None:
            stack.pop()
            continue
        if (steps := steps + 1) > limits.MAX_RESOLVER_STEPS:
            hint = "pin a version or a source for some components, or list fewer sources"
            message = f"no consistent set was found within {limits.MAX_RESOLVER_STEPS:,} steps"
            raise ComposerError(message, hint)
        if not all(narrowed.values()):
            continue
        if len(stack) == len(names):
            return {name: narrowed[name][0] for name in names}
        stack.append(_narrowed_domains(narrowed, names[len(stack)], names[len(stack) + 1 :], rules_by_pair))
    return None


def _narrowed_domains(
    domains: Domains, name: str, rest: Sequence[str], rules_by_pair: _RulesByPair
) -> Iterator[Domains]:
    """Choose each candidate of `name` in turn, and yield the domains with the `rest` narrowed to match."""
    related = [other for other in rest if (name, other) in rules_by_pair or (other, name) in rules_by_pair]
    for candidate in domains[name]:
        narrowed = {**domains, name: [candidate]}
        for other in related:
            options = domains[other]
            for pair_rule in rules_by_pair.get((name, other), ()):
                options = [option for option in options if pair_rule.holds(candidate, option)]
            for pair_rule in rules_by_pair.get((other, name), ()):
                options = [option for option in options if pair_rule.holds(option, candidate)]
            narrowed[other] = options
        yield narrowed
