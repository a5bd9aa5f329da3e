// Rebuilds any state of a graph from what node_table.py stored.

const STATES_KEPT = 4;

// One version of a node.
class NodeVersion {
  constructor(table, [id, name, inputs, call, value, origin, binding, meta]) {
    Object.assign(this, { id, name, inputs });
    this.call = table.calls[call];
    this.value = table.values[value];
    this.origin = table.origins[origin];
    this.binding = table.bindings[binding];
    this.meta = table.metas[meta];
  }

  get isWeight() {
    return ["parameter", "buffer", "constant"].includes(this.binding.role);
  }
}

// The history of every graph. A state is a Map from node ids to versions.
class Graphs {
  constructor(table) {
    this.table = table;
    this.versions = [];
    this.states = new Map();
  }

  version(index) {
    return (this.versions[index] ??= new NodeVersion(this.table, this.table.versions[index]));
  }

  label(graph) {
    return this.table.graphs[graph].label;
  }

  // Returns a graph's state at `position`, which is the start or end of a step's span.
  state(graph, position) {
    const { first, edits } = this.table.graphs[graph];
    const earlier = edits.filter(([at]) => at < position);
    const key = `${graph} ${earlier.length}`;
    let state = this.states.get(key);
    if (!state) {
      const indices = new Map();
      for (const [, put, removed] of [[0, first, []], ...earlier]) {
        for (const id of removed) indices.delete(id);
        for (const index of put) indices.set(this.table.versions[index][0], index);
      }
      state = new Map([...indices].map(([id, index]) => [id, this.version(index)]));
    }
    this.states.delete(key);
    this.states.set(key, state);
    if (this.states.size > STATES_KEPT) this.states.delete(this.states.keys().next().value);
    return state;
  }

  firstAppearance(id) {
    if (!this.firsts) {
      this.firsts = new Map();
      for (const each of this.appearances(({ id }) => !this.firsts.has(id))) this.firsts.set(each.node.id, each);
    }
    return this.firsts.get(id);
  }

  // Yields every node version that passes the test, in step order.
  *appearances(test) {
    for (const [step, graph, event, indices] of this.table.appearances) {
      for (const index of indices) {
        const node = this.version(index);
        if (test(node)) yield { step, graph, event, node };
      }
    }
  }
}

// What one step did to one graph, with the graph's state before and after the step.
class GraphChange {
  constructor(graphs, step, view) {
    Object.assign(this, view);
    [this.before, this.after] = step.span.map((position) => graphs.state(view.graph, position));
    if (view.isNew) this.before = new Map();
    this.edits = new Map(view.changes.map(([mark, id, lines = []]) => [id, { mark, lines }]));
    this.matched = new Set(view.matched);
  }

  has(id) {
    return this.before.has(id) || this.after.has(id);
  }

  mark(id) {
    return this.edits.get(id)?.mark ?? (this.matched.has(id) ? "matched" : null);
  }

  // Returns the state that a side takes this node from. The "change" side includes removed nodes.
  stateOf(id, side = "change") {
    return side === "before" || (side === "change" && !this.after.has(id)) ? "before" : "after";
  }

  node(id, side) {
    return this[this.stateOf(id, side)].get(id);
  }

  laterValue(id, side) {
    return this.later[Number(this.stateOf(id, side) === "after")][id];
  }

  valueText(id, side) {
    return this.laterValue(id, side) ?? this.node(id, side).value.text;
  }

  users(id, state) {
    return [...this[state].values()].filter(({ inputs }) => inputs.includes(id));
  }
}
