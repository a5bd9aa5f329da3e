// Parses a search into a predicate on nodes. Each function mirrors one in analysis/search.py.

const FIELD = /^([a-z]+):(?!:)(.*)$/;
const TENSOR = /^([a-z0-9_.]*)([[(].*)$/;
const BARE_SHAPE = /^([0-9]+|\*)([,x×]([0-9]+|\*)?)+$/;
const BETWEEN_SIZES = /[,×]|(?<=[0-9*])x/;
const OP_MODULE = /^((torch\._?|executorch\..*\._|exir_)ops\.((edge|backend)\.)?|_?operator\.)/;
const FUNCTION_MODULE = /^(torch\.nn\.functional|torch|f)\./;
const PRINTED_EDGE_OP = /^executorch_exir_dialects_(edge|backend)__ops_/;
const SHORT_DTYPE = /^(bf|fp|f|u|i|c)(?=[0-9])/;
const LONG_DTYPES = { bf: "bfloat", fp: "float", f: "float", u: "uint", i: "int", c: "complex" };
const DTYPE_ALIASES = new Map(
  Object.entries({ half: "float16", double: "float64", short: "int16", long: "int64" }));
const FIELDS = new Map(
  Object.entries({ name: byName, op: byOp, module: byModule, dtype: byDtype, shape: byShape }));

// Thrown for a search that cannot be parsed.
class QueryError extends Error {}

const splitAtSpaces = (text) => text.split(/\s+/).filter(Boolean);

function parseQuery(text) {
  const tests = queryWords(text).map(wordTest);
  return (node) => tests.every((test) => test(node));
}

function stepsNamed(steps, text) {
  const words = splitAtSpaces(text.toLowerCase());
  return steps.filter(({ name, isSearched }) => isSearched && words.every((word) => name.toLowerCase().includes(word)));
}

function queryWords(text) {
  return splitAtSpaces(
    text
      .toLowerCase()
      .replace(/["'`]|torch\.size(?=\()/g, "")
      .replace(/\[[^\]]*\]?\)?|\([^)]*\)?/g, (shape) => splitAtSpaces(shape).join(""))
      .replace(/\s*([,:×])\s*|(?<=[0-9])\s+(x)\s+(?=[0-9])/g, "$1$2"),
  );
}

function wordTest(word) {
  const [, field, value] = word.match(FIELD) ?? [];
  if (FIELDS.has(field)) return FIELDS.get(field)(value);
  if (field) {
    const known = [...FIELDS.keys()].join(", ");
    throw new QueryError(`There is no field '${field}' to search by. The fields are ${known}.`);
  }
  if (TENSOR.test(word)) return byShape(word);
  const tests = [byName, byOp, byModule, byDtype].map((by) => by(word));
  if (BARE_SHAPE.test(word)) tests.push(byShape(word));
  return (node) => tests.some((test) => test(node));
}

function byName(word) {
  const name = word.replace(/^%/, "");
  return (node) => node.name.toLowerCase().includes(name) || node.binding.searched.includes(name);
}

function byOp(word) {
  if (PRINTED_EDGE_OP.test(word)) {
    const underscored = word.replace(PRINTED_EDGE_OP, "");
    return (node) => node.call.searched.replaceAll(".", "_").includes(underscored);
  }
  const op = word.replaceAll("::", ".").replace(OP_MODULE, "").replace(FUNCTION_MODULE, "");
  return (node) => node.call.searched.includes(op);
}

function byModule(word) {
  return (node) => node.origin.module.toLowerCase().includes(word);
}

function byDtype(word) {
  const start = longDtype(word);
  return (node) => node.value.tensors.some(([dtype]) => dtype.startsWith(start));
}

function longDtype(word) {
  const bare = word.replace(/^torch\./, "");
  return DTYPE_ALIASES.get(bare) ?? bare.replace(SHORT_DTYPE, (short) => LONG_DTYPES[short]);
}

function byShape(word) {
  const tensor = word.match(TENSOR);
  const [start, shape] = tensor ? [longDtype(tensor[1]), tensor[2]] : ["", word];
  const wanted = shape.replace(/^[[\](),]+|[[\](),]+$/g, "").split(BETWEEN_SIZES).filter(Boolean);
  const openEnded = !word || (tensor && !/[\])],*$/.test(shape));
  const fits = ([dtype, sizes]) =>
    (openEnded ? sizes.length >= wanted.length : sizes.length === wanted.length) &&
    dtype.startsWith(start) &&
    wanted.every((size, index) => size === "*" || size === sizes[index]);
  return (node) => node.value.tensors.some(fits);
}
