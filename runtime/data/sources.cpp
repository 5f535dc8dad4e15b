#include "runtime/data/sources.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "runtime/data/shard_joiner.h"
#include "runtime/data/shard_list.h"
#include "runtime/data/token_file.h"
#include "runtime/io/npy.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/zip.h"
#include "support/bytes.h"
#include "support/io/errors.h"
#include "support/text.h"

namespace plait::data {
namespace {

enum class Format : uint8_t { Safetensors, Npz, Npy, Csv };

Format formatOf(const io::MappedFile& file) {
  const std::string_view text = asText(file.bytes());
  if (text.starts_with(io::kNpyMagic)) return Format::Npy;
  if (text.starts_with(io::kZipMagic)) return Format::Npz;
  // The header's length is a 64-bit number below 2^32, and the header is a JSON object.
  if (text.size() > 8 && text.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return Format::Safetensors;
  // A damaged file is best explained by the reader of the format that its name promises.
  const std::string& path = file.path();
  if (path.ends_with(".safetensors")) return Format::Safetensors;
  return path.ends_with(".npy") ? Format::Npy : path.ends_with(".npz") ? Format::Npz : Format::Csv;
}

/// What is read as one: a file, or shards.
struct OpenSource {
  const DataSource* source = nullptr;          ///< The first, where several are joined.
  std::vector<DataSource> files;               ///< Each is like the source that it comes from.
  bool joined = false;                         ///< The files are shards.
  std::shared_ptr<const io::MappedFile> file;  ///< The first of them.

  /// Those that say most about their inputs go first, since the others fill what is left.
  int rank() const {
    if (source->tokens) return 2;
    if (!source->input.empty()) return 0;
    const Format format = formatOf(*file);
    return format == Format::Csv ? 3 : format == Format::Npy ? 4 : 1;
  }
};

/// All token streams are joined, and so are the folders and patterns that are given for the same input, or for none.
std::vector<OpenSource> groupSources(std::span<const DataSource> sources, Warnings& warnings) {
  std::vector<OpenSource> groups;
  for (const DataSource& source : sources) {
    if (source.tokens && !source.input.empty()) io::refuse(source.path, "a token stream cannot name an input");
    const bool shards = namesShards(source.path);
    auto group = std::ranges::find_if(groups, [&](const OpenSource& other) {
      if (source.tokens || other.source->tokens) return source.tokens == other.source->tokens;
      return shards && other.joined && source.input == other.source->input;
    });
    if (group == groups.end()) group = groups.insert(group, {&source});
    group->joined |= shards || !group->files.empty();
    for (std::string& path : listShards(source, warnings)) group->files.emplace_back(source).path = std::move(path);
  }
  for (OpenSource& group : groups) group.file = io::MappedFile::openWatched(group.files[0].path);
  return groups;
}

class Assigner {
 public:
  Assigner(const Schema& schema, Warnings& warnings, uint64_t& fingerprint)
      : schema_(schema), warnings_(warnings), fingerprint_(fingerprint) {}

  void add(const OpenSource& open) {
    const DataSource& source = *open.source;
    if (source.tokens) return addTokens(open);
    const Input* only = source.input.empty() ? nullptr : needed(source);
    if (!source.input.empty() && only == nullptr) return;
    chosen_.erase(source.input);  // Two that name the same input do conflict.
    give(readAll(open, [&](const DataSource&, const File& file) { return readTensors(file, only); }));
    if (only != nullptr) chosen_.insert(source.input);
  }

  Assignment finish(std::span<const DataSource> sources) {
    for (const Input& input : schema_.inputs) {
      const std::string& name = input.info.name;
      if (input.info.fill || assigned_.contains(name)) continue;
      const std::string message = fmt::format("the data lacks input {} {}", quote(name), input.shapeText());
      if (sources.empty()) throw InputError(message + "; give a file with --data");
      const std::string hint = suggestion(name, seen_);
      io::refuse(sources.back().path,
                 fmt::format("{}{}{}", message, seen_.empty() ? "" : "; found " + listSome(seen_, kMaxListed), hint));
    }
    warnOfUnread();
    return std::move(assigned_);
  }

 private:
  using File = std::shared_ptr<const io::MappedFile>;

  static constexpr size_t kMaxListed = 8;

  /// What a file holds and the model has no input for.
  struct Unread {
    std::string path;
    std::string_view noun;
    std::vector<std::string> names;
  };

  /// An input that is left to its default may well be what such a tensor was meant for.
  void warnOfUnread() {
    std::string defaults;
    for (const Input& input : schema_.inputs) {
      if (assigned_.contains(input.info.name)) continue;
      defaults += fmt::format("{}{} is all {}", defaults.empty() ? "" : ", ", quote(input.info.name),
                              input.info.fill.value_or(0));
    }
    if (!defaults.empty()) defaults = ". By default, " + defaults + ": rename what is meant as one of these inputs";
    for (const auto& [path, noun, names] : unread_) {
      if (names.empty()) continue;
      warnings_.add(path, fmt::format("the model does not read {}: {}{}", formatCount(std::ssize(names), noun),
                                      listSome(names, kMaxListed), defaults));
      if (std::ranges::count(names, "position_ids") == 0 || !schema_.attends) continue;
      warnings_.add(path,
                    "without 'position_ids', documents that are packed into one row see each other; `plait prepare "
                    "--no-pack` gives each a row of its own");
    }
  }

  void noteUnread(Unread unread) {
    if (unread_.empty() || unread_.back().names != unread.names) unread_.push_back(std::move(unread));
  }

  std::vector<InputTensor> readAll(const OpenSource& open, const ShardReader& read) {
    if (open.joined) return joinShards(open.source->path, open.files, open.file, read, fingerprint_);
    std::vector<InputTensor> tensors;
    for (io::StoredTensor& tensor : read(*open.source, open.file)) tensors.push_back({std::move(tensor)});
    return tensors;
  }

  void addTokens(const OpenSource& open) {
    const std::vector<const Input*> inputs = chooseTokenInputs(open.source->path, schema_, assigned_);
    const auto read = [&](const DataSource& source, const File& file) {
      return std::vector{readTokenFile(file, source, inputs[0]->indexLimit(), warnings_)};
    };
    give(cutTokenStream(readAll(open, read).front(), *open.source, inputs, warnings_));
  }

  std::vector<io::StoredTensor> readTensors(const File& file, const Input* only) {
    const Format format = formatOf(*file);
    if (format == Format::Npy) return {io::parseNpy(file, file->bytes(), nameOfArray(file->path(), only))};
    if (format != Format::Csv) return readNamed(file, format == Format::Npz, only);
    if (file->path().ends_with(".jsonl") || file->path().ends_with(".parquet")) {
      io::refuse(file->path(), "JSON Lines and Parquet are not read as they are; `plait prepare` makes shards of text");
    }
    CsvInputs read = readCsvInputs(io::CsvTable(file, schema_.modelInputs), schema_, assigned_, only);
    noteUnread({file->path(), "column", std::move(read.unread)});
    return std::move(read.tensors);
  }

  /// Null for an input of the model that these entries do not need.
  const Input* needed(const DataSource& source) const {
    if (std::ranges::find(schema_.modelInputs, source.input) == schema_.modelInputs.end()) {
      io::refuse(source.path,
                 fmt::format("the model has no input {}, only {}{}", quote(source.input),
                             listSome(schema_.modelInputs, kMaxListed), suggestion(source.input, schema_.modelInputs)));
    }
    const auto found = std::ranges::find(schema_.inputs, source.input, [](const Input& in) { return in.info.name; });
    return found == schema_.inputs.end() ? nullptr : &*found;
  }

  std::string nameOfArray(const std::string& path, const Input* only) const {
    if (only != nullptr) return only->info.name;
    const std::vector<const Input*> left = inputsLeft(schema_, assigned_);
    if (left.size() != 1) {
      io::refuse(path, "a .npy file does not say which input it holds: write --data NAME=FILE, with one of " +
                           listSome(schema_.modelInputs, kMaxListed));
    }
    return left[0]->info.name;
  }

  std::vector<io::StoredTensor> readNamed(const File& file, bool archive, const Input* only) {
    std::vector<std::string> wanted, names;
    for (const Input& input : schema_.inputs) {
      if (only != nullptr ? &input == only : !chosen_.contains(input.info.name)) wanted.push_back(input.info.name);
    }
    io::TensorSet set = archive ? io::parseNpz(file, wanted, names) : io::parseSafetensors(file);
    if (!archive) names = set.names();
    if (only != nullptr && names.size() == 1) set.tensors[0].name = only->info.name;
    std::vector<io::StoredTensor> tensors;
    for (const std::string& name : wanted) {
      if (const io::StoredTensor* tensor = set.find(name)) {
        tensors.push_back(*tensor);
      } else if (only != nullptr) {
        io::refuse(file->path(),
                   fmt::format("expected one tensor, or one named {}; found {}{}", quote(name),
                               names.empty() ? "none" : listSome(names, kMaxListed), suggestion(name, names)));
      }
    }
    // Shards repeat their names.
    if (std::ranges::search(seen_, names).empty()) seen_.insert(seen_.end(), names.begin(), names.end());
    if (only != nullptr && names.size() == 1) return tensors;
    std::erase_if(names, [&](const std::string& name) { return std::ranges::count(schema_.modelInputs, name) > 0; });
    noteUnread({file->path(), "tensor", std::move(names)});
    return tensors;
  }

  void give(const std::vector<InputTensor>& inputs) {
    for (const InputTensor& input : inputs) {
      const std::string& name = input.tensor.name;
      const auto [earlier, added] = assigned_.try_emplace(name, input);
      if (!added && !chosen_.contains(name)) {
        io::refuse(input.path(), fmt::format("input {} is also in {}; files are not joined, but a folder's shards are",
                                             quote(name), printable(earlier->second.path())));
      }
    }
  }

  const Schema& schema_;
  Warnings& warnings_;
  uint64_t& fingerprint_;
  std::vector<Unread> unread_;
  Assignment assigned_;
  std::set<std::string> chosen_;  ///< Inputs given as NAME=FILE, which other files do not contest.
  std::vector<std::string> seen_;
};

}  // namespace

std::vector<const Input*> inputsLeft(const Schema& schema, const Assignment& assigned) {
  std::vector<const Input*> required, optional;
  for (const Input& input : schema.inputs) {
    if (!assigned.contains(input.info.name)) (input.info.fill ? optional : required).push_back(&input);
  }
  return required.empty() ? optional : required;
}

Assignment assignSources(const Schema& schema, std::span<const DataSource> sources, Warnings& warnings,
                         uint64_t& fingerprint) {
  std::multimap<int, OpenSource> ordered;
  for (const OpenSource& open : groupSources(sources, warnings)) ordered.emplace(open.rank(), open);
  Assigner assigner(schema, warnings, fingerprint);
  for (const auto& [rank, open] : ordered) assigner.add(open);
  return assigner.finish(sources);
}

}  // namespace plait::data
