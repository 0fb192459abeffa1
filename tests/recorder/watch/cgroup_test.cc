// Cgroup trees are laid out as files here. No test makes or changes a real one.
#include "base/cgroup.h"

#include "tests/recorder/watch/watched_job.h"
#include "trace/formats/native/trace_file.h"

namespace gpurewind::test {
namespace {

using ::testing::HasSubstr;

class Cgroups : public ::testing::Test {
 protected:
  std::string Mount(std::string_view root, std::string_view point, std::string_view rest) const {
    return fmt::format("36 27 0:32 {} {}/{} rw,nosuid shared:9 - {}\n", root, top_.string(), point,
                       rest);
  }

  ScratchFolder folder_;
  std::filesystem::path top_ = std::filesystem::canonical(folder_.path());
};

TEST_F(Cgroups, ReadingAndReplayingKeepToTheLowestLimits) {
  CgroupFiles{2, 0, 0, 8 * kGiB}.Write(top_ / "cg/job");
  CgroupFiles{2, 0, 0, std::nullopt}.Write(top_ / "cg/job/step");
  EXPECT_EQ(MemoryLimitOf(top_ / "cg/job/step"), 8 * kGiB);
  // At 200 bytes a record, half of that.
  EXPECT_EQ(MostRecordsIn(8 * kGiB), 21'474'836);

  const std::string unified = Mount("/", "cg", "cgroup2 cgroup2 rw");
  WriteFile(top_ / "cg/job/step/cpu.max", "max 100000\n");
  EXPECT_EQ(CpuQuotaOf("0::/job/step\n", unified), std::nullopt);
  WriteFile(top_ / "cg/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(CpuQuotaOf("0::/job/step\n", unified), 3);

  WriteFile(top_ / "cg/cpu.cfs_quota_us", "50000\n");
  WriteFile(top_ / "cg/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CpuQuotaOf("3:cpu,cpuacct:/pod\n", Mount("/pod", "cg", "cgroup cgroup rw,cpu,cpuacct")),
            1);
}

TEST_F(Cgroups, AVersion2JobIsLimitedByItsAncestorsAndCountsOnlyItsOwnKills) {
  CgroupFiles{2, 900, 100, 4096, 7}.Write(top_ / "cg/slurm");
  CgroupFiles{2, 800, 0, std::nullopt, 5}.Write(top_ / "cg/slurm/job_7");
  CgroupFiles{2, 640, 30, std::nullopt, 2}.Write(top_ / "cg/slurm/job_7/step_0");
  const auto cgroup =
      MemoryCgroup::Find("0::/slurm/job_7/step_0\n", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" +
                                                         Mount("/", "cg", "cgroup2 cgroup2 rw"));
  ASSERT_TRUE(cgroup.ok()) << cgroup.status().message();
  const std::vector<CgroupLevel> levels = cgroup->Read();
  ASSERT_EQ(levels.size(), 2);
  EXPECT_EQ(levels[0].usage, 640);
  EXPECT_EQ(levels[0].cache, 30);
  EXPECT_EQ(levels[0].limit, std::nullopt);
  EXPECT_EQ(levels[0].oom_kills, 2);
  EXPECT_EQ(levels[0].limit_hits, 40);
  EXPECT_EQ(levels[1].folder, top_ / "cg/slurm");
  EXPECT_EQ(levels[1].limit, 4096);
  EXPECT_EQ(levels[1].oom_kills, std::nullopt);
}

TEST_F(Cgroups, OnAHybridMachineTheMemoryControllerIsInVersion1) {
  CgroupFiles{1, 5000, 0, std::nullopt, 0}.Write(top_ / "memory");
  CgroupFiles{1, 640, 30, 8192, 3}.Write(top_ / "memory/a:b");
  std::filesystem::create_directories(top_ / "unified/a:b");
  const auto cgroup = MemoryCgroup::Find(
      "5:cpu,cpuacct:/x\n4:memory,hugetlb:/a:b\n0::/a:b\n",
      Mount("/", "unified", "cgroup2 cgroup2 rw") + Mount("/", "cpu", "cgroup cgroup rw,cpu") +
          Mount("/", "memory", "cgroup cgroup rw,memory,hugetlb"));
  ASSERT_TRUE(cgroup.ok()) << cgroup.status().message();
  EXPECT_EQ(cgroup->version(), 1);
  const std::vector<CgroupLevel> levels = cgroup->Read();
  ASSERT_EQ(levels.size(), 1);
  EXPECT_EQ(levels[0].limit, 8192);
  EXPECT_EQ(levels[0].cache, 30);
  EXPECT_EQ(levels[0].oom_kills, 3);
}

TEST_F(Cgroups, AContainerSeesItsOwnCgroupAtTheMountPoint) {
  CgroupFiles{1, 1, 0, 8192}.Write(top_ / "my memory");
  const auto docker = MemoryCgroup::Find(
      "4:memory:/docker/abc\n", Mount("/docker/abc", "my\\040memory", "cgroup cgroup rw,memory"));
  ASSERT_TRUE(docker.ok()) << docker.status().message();
  EXPECT_EQ(docker->folder(), top_ / "my memory");

  CgroupFiles{2, 1, 0, 8192}.Write(top_ / "cg");
  const auto namespaced = MemoryCgroup::Find("0::/\n", Mount("/", "cg", "cgroup2 cgroup2 rw"));
  ASSERT_TRUE(namespaced.ok()) << namespaced.status().message();
  EXPECT_EQ(namespaced->folder(), top_ / "cg");
}

TEST_F(Cgroups, WithoutTheControllerTheNearestAncestorCounts) {
  CgroupFiles{}.Write(top_ / "cg/job");
  std::filesystem::create_directories(top_ / "cg/job/task");
  const auto cgroup = MemoryCgroup::Find("0::/job/task\n", Mount("/", "cg", "cgroup2 cgroup2 rw"));
  ASSERT_TRUE(cgroup.ok()) << cgroup.status().message();
  EXPECT_EQ(cgroup->folder(), top_ / "cg/job");
}

TEST_F(Cgroups, AnotherCgroupIsNeverTakenForTheJobs) {
  CgroupFiles{}.Write(top_ / "cg");
  const std::string mount = Mount("/", "cg", "cgroup2 cgroup2 rw");
  for (const char* membership :
       {"0::/not/mounted\n", "0::/../outside\n", "3:cpu:/\n", "", "junk"}) {
    EXPECT_FALSE(MemoryCgroup::Find(membership, mount).ok()) << membership;
  }
  EXPECT_FALSE(MemoryCgroup::Find("0::/mine\n", Mount("/theirs", "cg", "cgroup2 cgroup2 rw")).ok());
  EXPECT_THAT(MemoryCgroup::At(top_).status().message(), HasSubstr("not a readable memory cgroup"));
}

TEST_F(Cgroups, AKernelBefore4_13CountsNoKills) {
  CgroupFiles{1}.Write(top_);
  WriteFile(top_ / "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\n");
  EXPECT_EQ(MemoryCgroup::At(top_)->Read()[0].oom_kills, std::nullopt);
}

}  // namespace
}  // namespace gpurewind::test
