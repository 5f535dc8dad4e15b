// Row r of the tokens is stream[r*T, r*T + T), and row r of the labels is the same one place later.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/data/sources.h"
#include "support/io/errors.h"
#include "support/text.h"

namespace plait::data {

std::vector<io::StoredTensor> readTokenInputs(const io::StoredTensor& stream, const Schema& schema,
                                              const Assignment& assigned) {
  const std::string& path = stream.file->path();
  std::vector<const Input*> inputs = inputsLeft(schema, assigned);
  std::erase_if(inputs, [](const Input* input) {
    return input->info.fill || input->info.dtype != DType::I64 || input->info.shape.size() != 2 || !input->batched();
  });
  if (inputs.empty() || inputs.size() > 2 || inputs.front()->shapeText() != inputs.back()->shapeText()) {
    std::string found;
    for (const Input* input : inputs) found += " " + quote(input->info.name) + " " + input->shapeText();
    io::refuse(path,
               "a token stream fills one or two i64 inputs of one shape [batch, length], the tokens and then "
               "their labels; found" +
                   (found.empty() ? " none" : found));
  }
  // The last token of a stream is only ever a label, whether or not labels are needed: so all entries see the same
  // rows.
  const int64_t length = inputs[0]->info.shape[1].bound, rows = (stream.shape[0] - 1) / std::max<int64_t>(length, 1);
  if (rows < 1) io::refuse(path, fmt::format("found {} tokens, but one row needs {}", stream.shape[0], length + 1));
  std::vector<io::StoredTensor> tensors;
  for (const Input* input : inputs) {
    io::StoredTensor tensor = stream;
    tensor.name = input->info.name;
    tensor.shape = {rows, length};
    tensor.data += std::ssize(tensors) * io::byteWidth(stream.type);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace plait::data
