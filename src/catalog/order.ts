/**
 * Groups the nodes that can reach each other (Tarjan's algorithm), and lists each group after all that it leads to.
 * For tables and their keys, that is children first with every cycle in one group.
 */
export function childrenFirst<Node>(nodes: Iterable<Node>, below: (node: Node) => Iterable<Node>): Node[][] {
  const groups: Node[][] = [];
  const open: Node[] = [];
  const positions = new Map<Node, number>();

  function visit(node: Node): number {
    const known = positions.get(node);
    if (known !== undefined) return known;
    const position = open.push(node) - 1;
    positions.set(node, position);
    let earliest = position;
    for (const next of below(node)) earliest = Math.min(earliest, visit(next));
    if (earliest < position) return earliest;
    const group = open.splice(position);
    for (const member of group) positions.set(member, Number.POSITIVE_INFINITY);
    groups.push(group);
    return Number.POSITIVE_INFINITY;
  }

  for (const node of nodes) visit(node);
  return groups;
}

/** `start`, and everything that `next` leads to from it, nearest first. */
export function reach<Node>(start: Iterable<Node>, next: (node: Node) => Iterable<Node>): Set<Node> {
  const reached = new Set(start);
  for (const node of reached) for (const other of next(node)) reached.add(other);
  return reached;
}
