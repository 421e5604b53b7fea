"""Score graphdiff and two peers on the pairs that make_pairs.py wrote.

usage: python benchmarks/score.py FOLDER

A matching is exact when it costs no more than the true one. The cost is 1 for each unmatched node, other op,
other shape, and edge that one side lacks; 0.5 for other settings; 0.25 for another name. Saved tensors,
AccumulateGrad and layout ops are bridged over. This file reads the dumps itself, apart from graphdiff's reader.
"""

import difflib
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import networkx

import graphdiff

LAYOUT = {
    "AccumulateGrad",
    "T",
    "View",
    "UnsafeView",
    "ReshapeAlias",
    "Reshape",
    "Expand",
    "Clone",
    "Alias",
    "Squeeze",
    "Unsqueeze",
    "AsStrided",
}
NODE = re.compile(r'^\t(\d+) \[label=(?:"([^"]*)"|(\w+))(?: fillcolor=(\w+))?\]', re.M)
EDGE = re.compile(r"^\t(\d+) -> (\d+)$", re.M)
ROLES = {"lightblue": "parameter", "darkolivegreen1": "output", None: "op"}


class Node(NamedTuple):
    role: str
    op: str = ""
    name: str = ""
    shape: str = ""
    settings: tuple = ()


class Dump:
    """One dump as written by torchviz 0.0.3, reduced to the nodes that are scored."""

    def __init__(self, path):
        text = Path(path).read_text()
        self.at, self.nodes, self.layout = {}, {}, set()
        line, done = 1, 0
        for found in NODE.finditer(text):
            line, done = line + text.count("\n", done, found.start()), found.start()
            key, label, role = found[1], found[2] or found[3], ROLES.get(found[4])
            self.at[line] = key
            head, *rest = label.split("\n")
            if role == "op":
                op = re.sub(r"Backward\d*$", "", head).replace("Addmm", "Mm")  # Linear, with a bias or without
                rows = [tuple(map(str.strip, row.split(":", 1))) for row in rest[1:]]
                settings = tuple(
                    row for row in rows if not re.search("sym_|size|shape|saved|None|^(N|C|HxW) ", " ".join(row))
                )
                if op in LAYOUT:
                    self.layout.add(key)
                else:
                    self.nodes[key] = Node("op", op, settings=settings)
            elif role:
                self.nodes[key] = Node(role, name=head, shape=rest[0].strip())
        inputs = defaultdict(list)
        for source, target in EDGE.findall(text):
            inputs[target].append(source)

        def bridged(key):
            return [s for source in inputs[key] for s in (bridged(source) if source in self.layout else [source])]

        self.inputs = {key: [s for s in bridged(key) if s in self.nodes] for key in self.nodes}

    def scored(self, reported):
        """The scored nodes that one of graphdiff's nodes stands for."""
        keys = dict.fromkeys(self.at.get(line) for line in (reported or {}).get("lines", ()))
        return [key for key in keys if key in self.nodes]


def difference(a, b):
    if a.role != b.role:
        return 99
    retuned = a.op == b.op and any(dict(b.settings).get(key, value) != value for key, value in a.settings)
    return (a.op != b.op) + (a.shape != b.shape) + 0.25 * (a.name != b.name) + 0.5 * retuned


def cost(old, new, match):
    before = Counter((match.get(s, ("old", s)), match.get(t, ("old", t))) for t in old.nodes for s in old.inputs[t])
    after = Counter((s, t) for t in new.nodes for s in new.inputs[t])
    nodes = (
        len(old.nodes)
        + len(new.nodes)
        - 2 * len(match)
        + sum(difference(old.nodes[a], new.nodes[b]) for a, b in match.items())
    )
    return nodes, (before - after).total() + (after - before).total()


def true_match(old, new, case):
    pairs = ((old.at[a], new.at[b]) for a, b in case["truth"])
    return {a: b for a, b in pairs if a in old.nodes and b in new.nodes}


def reported_match(old, new, report):
    match = {}
    for pair in report["matches"]:
        left, right = old.scored(pair["old"]), new.scored(pair["new"])
        for alike in (lambda a, b: a.op == b.op and a.role == b.role, lambda a, b: a.role == b.role):
            for a in list(left):
                if (b := next((b for b in right if alike(old.nodes[a], new.nodes[b])), None)) is not None:
                    if match.setdefault(a, b) != b:
                        raise ValueError("an old node is matched twice")
                    left.remove(a)
                    right.remove(b)
    if len(set(match.values())) < len(match):
        raise ValueError("a new node is matched twice")
    return match


def by_text_diff(old, new):
    """A line diff of the labels in file order: a text diff with the addresses taken out."""
    before, after = list(old.nodes), list(new.nodes)
    matcher = difflib.SequenceMatcher(None, list(old.nodes.values()), list(new.nodes.values()), autojunk=False)
    blocks = [block for block in matcher.get_opcodes() if block[0] in ("equal", "replace")]
    pairs = (pair for _, i, j, k, m in blocks for pair in zip(before[i:j], after[k:m], strict=False))
    return {a: b for a, b in pairs if old.nodes[a].role == new.nodes[b].role}


def by_networkx(old, new):
    """Pair nodes with equal Weisfeiler-Lehman hashes, from the widest neighbourhood down to the bare role."""

    def hashes(dump):
        graph = networkx.Graph((source, key) for key in dump.nodes for source in dump.inputs[key])
        graph.add_nodes_from((key, {"label": str(node)}) for key, node in dump.nodes.items())
        found = networkx.weisfeiler_lehman_subgraph_hashes(graph, node_attr="label", iterations=4)
        return {key: [*found[key][::-1], node, node.role] for key, node in dump.nodes.items()}

    before, after, match = hashes(old), hashes(new), {}
    for level in range(6):
        waiting, taken = defaultdict(list), set(match.values())
        for key in reversed([key for key in after if key not in taken]):
            waiting[after[key][level]].append(key)
        for key in [key for key in before if key not in match]:
            if waiting[before[key][level]]:
                match[key] = waiting[before[key][level]].pop()
    return match


def main(folder):
    cases = [json.loads(line) for line in Path(folder, "cases.jsonl").read_text().splitlines()]
    exact, single, alarms = Counter(), Counter(), Counter()
    for case in cases:
        paths = Path(folder, case["old"]), Path(folder, case["new"])
        (old, new), report = map(Dump, paths), graphdiff.diff(*paths).to_dict(matches=True)
        best = sum(cost(old, new, true_match(old, new, case)))
        matches = reported_match(old, new, report), by_text_diff(old, new), by_networkx(old, new)
        for name, match in zip(("graphdiff", "text diff", "networkx"), matches, strict=True):
            exact[name] += (is_exact := sum(cost(old, new, match)) <= best)
            if name == "graphdiff" and not is_exact:
                print(f"miss: {case['new']} ({case['edit'][:100]})")
        if case["family"] == "redump":
            alarms[bool(report["changes"])] += 1
        elif case["family"] not in ("several", "config") and report["changes"]:
            single[len(report["findings"]) == 1] += 1
    for name, count in exact.items():
        print(f"{name:10} exact on {count} of {len(cases)} pairs ({count / len(cases):.1%})")
    print(f"one edit gave one finding in {single[True]} of {single.total()} pairs")
    print(f"false alarms on {alarms[True]} of {alarms.total()} re-dumps")


if __name__ == "__main__":
    main(*sys.argv[1:])
