// Facts about a process that say what its records leave out, though no record was lost.
#pragma once

namespace gpurewind {

// The rest of the key names the subject. The value is a line of the report's "Not covered".
inline constexpr char kNotCoveredFactPrefix[] = "not_covered.";
inline constexpr char kGraphMemoryFact[] = "not_covered.graph_memory";
inline constexpr char kArrayFormatFact[] = "not_covered.array_format";
inline constexpr char kDeepBindingFact[] = "not_covered.deep_binding";
inline constexpr char kUnknownTorchFact[] = "not_covered.steps";

// Present if its queue limits kept meeting their deadline, and were lifted for the rest of the run.
inline constexpr char kLimitsLiftedFact[] = "limits_lifted";

}  // namespace gpurewind
