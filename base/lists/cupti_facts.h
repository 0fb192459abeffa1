// What a trace says of the recorder's use of CUPTI.
#pragma once

namespace gpurewind {

// Facts about a process. The version is as cuptiGetVersion gives it.
inline constexpr char kCuptiVersionFact[] = "cupti_version";
inline constexpr char kCuptiPathFact[] = "cupti_path";
// Each is "yes" while the recorder is doing that, and so also if the process died meanwhile.
inline constexpr char kAttachingCuptiFact[] = "cupti_attaching";
inline constexpr char kFlushingCuptiFact[] = "cupti_flushing";  // or stopping it
inline constexpr char kUnderWay[] = "yes";

// The thread that flushes CUPTI, inside the job.
inline constexpr char kRecorderThreadName[] = "gpurewind";

}  // namespace gpurewind
