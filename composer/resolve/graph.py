"""The dependency graph of (component, output) nodes, and the closure of a set of requests."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import networkx as nx

from composer.spec.catalogue import Catalogue
from composer.spec.fields import Output
from composer.spec.recipe import Need, Recipe
from composer.spec.requests import Request


class Node(NamedTuple):
    component: str
    level: Output

    def __str__(self) -> str:
        return f"{self.component}:{self.level.name}"


if TYPE_CHECKING:
    Graph = nx.DiGraph[Node]
else:
    Graph = nx.DiGraph


def full_graph(catalogue: Catalogue, major: int) -> Graph:
    """Return the graph of every recipe's outputs, with the dependencies that apply in one CUDA major."""
    return _graph_of(tuple(catalogue.recipes.values()), major)


@lru_cache(maxsize=16)
def _graph_of(recipes: tuple[Recipe, ...], major: int) -> Graph:
    graph = Graph()
    for recipe in recipes:
        name = recipe.name
        for level, output in recipe.outputs.items():
            graph.add_node(Node(name, level))
            if level is not Output.runtime:
                graph.add_edge(Node(name, level), Node(name, Output(level - 1)))
            for need in output.needs:
                if need.cuda.overlaps((major,)):
                    graph.add_edge(Node(name, level), Node(need.component, need.level), need=need)
    return graph


class Closure:
    """The part of the graph that is reachable from the requests."""

    def __init__(self, full: Graph, requests: Iterable[Request]) -> None:
        self.roots = {request.component: request.level or Output.dev for request in requests}
        # Breadth first from each root in turn, so that no order here depends on hashing.
        walks = (nx.single_source_shortest_path_length(full, Node(*root)) for root in self.roots.items())
        reached = {node: None for walk in walks for node in walk}
        self.graph = Graph()
        self.graph.add_nodes_from(reached)
        self.graph.add_edges_from((node, *edge) for node in reached for edge in full[node].items())
        self.levels = self.roots.copy()
        """The highest output needed of each component: the roots first, then what they need."""
        for name, level in reached:
            self.levels[name] = max(level, self.levels.get(name, level))

    def needs(self) -> Iterator[tuple[Node, Need]]:
        return ((dependent, edge["need"]) for dependent, _, edge in self.graph.edges(data=True) if edge)

    def chain(self, component: str) -> list[Node]:
        """Return a shortest path from a root to the highest output needed of `component`."""
        starts = [Node(name, level) for name, level in self.roots.items()]
        _, path = nx.multi_source_dijkstra(self.graph, starts, Node(component, self.levels[component]))
        return list(path)

    def reachable_from(self, component: str) -> set[str]:
        """Return `component` and all its transitive dependencies."""
        reached = nx.descendants(self.graph, Node(component, self.levels[component]))
        return {component, *(node.component for node in reached)}
