// The keys of Fact records that mean something to a reader.
#pragma once

namespace gpurewind {

// About the whole trace.
inline constexpr char kOriginFact[] =
    "origin";  // kRecordedOrigin, kReplayOrigin, or a format's name
inline constexpr char kRecordedOrigin[] = "recording";
inline constexpr char kReplayOrigin[] = "replay";
inline constexpr char kUntimedFact[] = "untimed";  // present if times give only an order
// The settings that a replay ran under, and how it ended.
inline constexpr char kEngineFact[] = "engine";
inline constexpr char kMaxInflightFact[] = "max_inflight";
inline constexpr char kAllocatorFact[] = "allocator";
inline constexpr char kCapacityFact[] = "capacity";
inline constexpr char kOutcomeFact[] = "outcome";

// About a process.
// Present if its records came from a finished Trace, so that nothing is left to join or estimate.
inline constexpr char kFinishedFact[] = "finished";
inline constexpr char kEnvironmentFactPrefix[] = "env.";
inline constexpr char kDriverVersionFact[] = "driver_version";
inline constexpr char kFrameworkFact[] = "framework";
inline constexpr char kWorldSizeFact[] = "world_size";
// As one would write them in PYTORCH_CUDA_ALLOC_CONF.
inline constexpr char kAllocatorSettingsFact[] = "allocator_settings";

}  // namespace gpurewind
