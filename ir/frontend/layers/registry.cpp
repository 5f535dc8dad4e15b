#include "ir/frontend/layers/registry.h"

#include "llvm/ADT/STLExtras.h"

namespace plait::layers {

const std::vector<Definition>& definitions() {
  static const std::vector<Definition> kAll = [] {
    std::vector<Definition> all;
    for (const auto family :
         {weightedLayers, bufferLayers, normalizationLayers, elementwiseLayers, reductionLayers, attentionLayers,
          positionLayers, shapeLayers, lossLayers, mathematicalLayers, indexingLayers, einsumLayers, convolutionLayers,
          poolingLayers, interpolationLayers, recurrentLayers, expertLayers}) {
      llvm::append_range(all, family());
    }
    return all;
  }();
  return kAll;
}

const std::vector<frontend::LayerSignature>& signatures() {
  static const std::vector<frontend::LayerSignature> kAll = [] {
    std::vector<frontend::LayerSignature> all;
    for (const Definition& definition : definitions()) all.push_back(definition.signature);
    return all;
  }();
  return kAll;
}

}  // namespace plait::layers
