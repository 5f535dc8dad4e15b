// The ops of the model format. A new one is a function that builds it from the dialect's ops, and a line in its
// family's list; it needs no gradient, sharding rule or kernel of its own.
#pragma once

#include <vector>

#include "ir/frontend/json/model.h"
#include "ir/frontend/layers/context.h"

namespace plait::layers {

struct Definition {
  frontend::LayerSignature signature;
  mlir::Value (*build)(Context&) = nullptr;
};

using Family = std::vector<Definition>;

Family weightedLayers();
Family bufferLayers();
Family normalizationLayers();
Family elementwiseLayers();
Family reductionLayers();
Family attentionLayers();
Family positionLayers();
Family shapeLayers();
Family lossLayers();
Family mathematicalLayers();
Family indexingLayers();
Family einsumLayers();
Family convolutionLayers();
Family poolingLayers();
Family interpolationLayers();
Family recurrentLayers();
Family expertLayers();

/// Refuses a layer whose `ops` do to the rows of a `dispatch` what depends on their order, or on idle ones.
void checkRoutedRows(const Context& c, llvm::iterator_range<mlir::Block::iterator> ops);

/// All of them, and their signatures in the same order.
const std::vector<Definition>& definitions();
const std::vector<frontend::LayerSignature>& signatures();

}  // namespace plait::layers
