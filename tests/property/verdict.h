// Runs a trial's strategy beside one device.
#pragma once

#include <string>

namespace plait::testing {

struct Verdict {
  enum class Kind : char {
    Agrees = 'a',
    /// They differ, but by no more than one device does when its weights change in the last bits, or only after the
    /// model has diverged on one device too.
    Sensitive = 's',
    Differs = 'd',
    Threw = 't',
    Crashed = 'c',
  };
  Kind kind = Kind::Agrees;
  std::string detail;

  bool failed() const { return kind == Kind::Differs || kind == Kind::Threw || kind == Kind::Crashed; }
};

/// In a child process, so that a crash or a hang is a verdict too.
Verdict judge(const std::string& trial);

}  // namespace plait::testing
