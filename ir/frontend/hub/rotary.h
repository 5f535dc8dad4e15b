// The kinds of rotary embedding that a configuration can ask for.
#pragma once

#include "ir/frontend/hub/config.h"

namespace plait::hub {

/// The attributes of a `rope` layer, but for `heads`. `family` is the object that a description names `rotary`. Throws
/// InputError.
json::Value ropeAttributes(const Config& config, const json::Field& family);

/// The factor by which a family with latent attention multiplies its scores, where the frequencies are scaled.
double ropeScoreFactor(const Config& config, const json::Field& family);

}  // namespace plait::hub
