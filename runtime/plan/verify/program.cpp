// Checks that a fused region is well typed and reads only earlier values.
#include <array>
#include <string_view>

#include "runtime/plan/verify/checks.h"

namespace plait::plan::checks {
namespace {

/// The kinds of the result and then of the operands: f for Float, i for Int, and x for one kind that they share.
std::string_view signatureOf(Opcode opcode) {
  switch (opcode) {
    case Opcode::Load:
    case Opcode::Constant: return "x";
    case Opcode::LoadAt: return "xii";
    case Opcode::Parameter:
    case Opcode::Index: return "i";
    case Opcode::Exp:
    case Opcode::Expm1:
    case Opcode::Log:
    case Opcode::Log1p:
    case Opcode::Sqrt:
    case Opcode::Rsqrt:
    case Opcode::Tanh:
    case Opcode::Sigmoid:
    case Opcode::Erf:
    case Opcode::Sin:
    case Opcode::Cos: return "ff";
    case Opcode::Div: return "fff";
    case Opcode::Neg:
    case Opcode::RowSum:
    case Opcode::RowMax: return "xx";
    case Opcode::Add:
    case Opcode::Sub:
    case Opcode::Mul:
    case Opcode::Min:
    case Opcode::Max: return "xxx";
    case Opcode::Less:
    case Opcode::Equal: return "ixx";
    case Opcode::Select: return "xixx";
    case Opcode::ToFloat: return "fi";
    case Opcode::ToInt: return "if";
    case Opcode::Random: return "fiii";
  }
  throw InputError("a node has an unknown opcode");
}

void checkKinds(const Program& program, int32_t index) {
  const Node& node = program.nodes[index];
  const std::string_view signature = signatureOf(node.opcode);
  const std::array values{index, node.a, node.b, node.c};
  std::optional<ValueKind> shared;
  for (size_t place = 0; place < values.size(); ++place) {
    const int32_t value = values[place];
    if (place >= signature.size()) {
      require(value == -1, "a node has too many operands");
      continue;
    }
    require(place == 0 || (value >= 0 && value < index), "a node's operand is not an earlier node");
    const ValueKind kind = program.nodes[value].kind;
    if (signature[place] == 'x' && !shared) shared = kind;
    require(signature[place] == 'x' ? kind == shared : (kind == ValueKind::Int) == (signature[place] == 'i'),
            "a node mixes integers and floats");
  }
}

}  // namespace

void program(const Program& program) {
  constexpr int32_t kMaxAxes = 32;  // The bits of `ProgramOperand::axes`.
  require(program.rank >= 1 && program.rank <= kMaxAxes, "its rank is impossible");
  for (const ProgramOperand& operand : program.operands) {
    require(uint64_t{operand.axes} >> program.rank == 0, "an operand moves along an axis beyond the rank");
  }
  std::vector<bool> loaded(program.operands.size());
  for (int32_t index = 0; const Node& node : program.nodes) {
    checkKinds(program, index++);
    if (node.opcode == Opcode::Load || node.opcode == Opcode::LoadAt) {
      require(inRange(node.immediate, program.operands), "a load names no operand");
      require(kindOf(program.operands[node.immediate].dtype) == node.kind, "a load has another kind than its operand");
      loaded[node.immediate] = true;
    }
    require(node.opcode != Opcode::Index || (node.immediate >= 0 && node.immediate < program.rank),
            "an index names no axis");
  }
  for (const Store& store : program.stores) {
    require(inRange(store.node, program.nodes) && inRange(store.operand, program.operands),
            "a store names no node or no operand");
    require(!loaded[store.operand], "an operand is both loaded and stored");
    require(kindOf(program.operands[store.operand].dtype) == program.nodes[store.node].kind,
            "a store has another kind than its operand");
    require(program.rowLimit == -1 || store.mode == Store::Mode::Element || store.mode == Store::Mode::Row,
            "it has a row limit, and sums over rows");
  }
  if (program.rowLimit == -1) return;
  require(program.rank > 1 && inRange(program.rowLimit, program.operands) && loaded[program.rowLimit] &&
              program.operands[program.rowLimit] == ProgramOperand{DType::I64},
          "its row limit is not one integer that it loads");
}

}  // namespace plait::plan::checks
